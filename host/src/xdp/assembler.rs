//! Just enough of an eBPF assembler (RFC 9669) to test a frame's fields and give a verdict.

use std::os::fd::{AsRawFd, BorrowedFd};

// Registers. The context stays in the first argument, where the kernel put it.
const RESULT: u8 = 0;
const CONTEXT: u8 = 1;
const FRAME: u8 = 2;
const FRAME_END: u8 = 3;
const FIELD: u8 = 4;
const SCRATCH: u8 = 5;
const ARGUMENTS: [u8; 3] = [1, 2, 3];

// Opcodes.
const ADD: u8 = 0x07;
const AND: u8 = 0x57;
const SHIFT_RIGHT: u8 = 0x77;
const SET: u8 = 0xb7;
const COPY: u8 = 0xbf;
const FROM_BIG_ENDIAN: u8 = 0xdc;
const SET_WIDE: u8 = 0x18;
const LOAD_16: u8 = 0x69;
const LOAD_32: u8 = 0x61;
const LOAD_64: u8 = 0x79;
const ATOMIC_ADD_64: u8 = 0xdb;
const JUMP: u8 = 0x05;
const JUMP_IF_EQUAL: u8 = 0x1d;
const JUMP_IF_ABOVE: u8 = 0x2d;
const JUMP_IF_UNEQUAL: u8 = 0x5d;
const JUMP_IF_AT_LEAST_CONSTANT: u8 = 0x35;
const JUMP_IF_UNEQUAL_CONSTANT: u8 = 0x55;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;

// From linux/bpf.h.
const CONTEXT_DATA: i16 = 0;
const CONTEXT_DATA_END: i16 = 4;
const CONTEXT_INTERFACE: i16 = 12;
const CONTEXT_QUEUE: i16 = 16;
const SOURCE_IS_MAP: u8 = 1;
const SOURCE_IS_MAP_VALUE: u8 = 2;
const REDIRECT_MAP: i32 = 51;
const XDP_PASS: i32 = 2;

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Instruction {
    opcode: u8,
    registers: u8,
    offset: i16,
    immediate: i32,
}

/// A place further on in the program. It collects the jumps to it until it is placed.
#[derive(Default)]
pub(super) struct Label(Vec<usize>);

/// A program with one working value, the field, which holds what was last read from the frame.
pub(super) struct Assembler(Vec<Instruction>);

impl Assembler {
    pub fn new() -> Self {
        let mut this = Self(Vec::new());
        this.emit(LOAD_32, FRAME, CONTEXT, CONTEXT_DATA, 0);
        this.emit(LOAD_32, FRAME_END, CONTEXT, CONTEXT_DATA_END, 0);
        this
    }

    /// The verifier allows a read only after this has covered it.
    pub fn jump_if_shorter(&mut self, len: usize, to: &mut Label) {
        self.emit(COPY, SCRATCH, FRAME, 0, 0);
        self.emit(ADD, SCRATCH, 0, 0, len as i32);
        self.branch(JUMP_IF_ABOVE, SCRATCH, FRAME_END, to);
    }

    pub fn read_u16(&mut self, at: usize) {
        self.read(LOAD_16, 16, at);
    }

    pub fn read_u32(&mut self, at: usize) {
        self.read(LOAD_32, 32, at);
    }

    /// It touches the two bytes that follow as well.
    pub fn read_u48(&mut self, at: usize) {
        self.read(LOAD_64, 64, at);
        self.emit(SHIFT_RIGHT, FIELD, 0, 0, 16);
    }

    pub fn mask(&mut self, bits: u16) {
        self.emit(AND, FIELD, 0, 0, bits.into());
    }

    pub fn jump_if(&mut self, value: impl Into<u64>, to: &mut Label) {
        self.set_wide(SCRATCH, 0, value.into());
        self.branch(JUMP_IF_EQUAL, FIELD, SCRATCH, to);
    }

    pub fn jump_unless(&mut self, value: impl Into<u64>, to: &mut Label) {
        self.set_wide(SCRATCH, 0, value.into());
        self.branch(JUMP_IF_UNEQUAL, FIELD, SCRATCH, to);
    }

    /// Jumps unless the frame came by one of the first `queues` queues of `interface`.
    pub fn jump_unless_on(&mut self, interface: u32, queues: u16, to: &mut Label) {
        for (at, opcode, constant) in [
            (CONTEXT_INTERFACE, JUMP_IF_UNEQUAL_CONSTANT, interface as i32),
            (CONTEXT_QUEUE, JUMP_IF_AT_LEAST_CONSTANT, queues.into()),
        ] {
            self.emit(LOAD_32, FIELD, CONTEXT, at, 0);
            to.0.push(self.0.len());
            self.emit(opcode, FIELD, 0, 0, constant);
        }
    }

    /// Adds one to the only value in the array `counter`.
    pub fn count(&mut self, counter: BorrowedFd<'_>) {
        self.set_wide(SCRATCH, SOURCE_IS_MAP_VALUE, counter.as_raw_fd() as u64);
        self.emit(SET, FIELD, 0, 0, 1);
        self.emit(ATOMIC_ADD_64, SCRATCH, FIELD, 0, 0);
    }

    pub fn jump(&mut self, to: &mut Label) {
        self.branch(JUMP, 0, 0, to);
    }

    pub fn place(&mut self, label: Label) {
        for jump in label.0 {
            self.0[jump].offset = (self.0.len() - jump - 1) as i16;
        }
    }

    /// Ends with the frame sent to its queue's entry in `sockets`, or to the kernel if there is none.
    pub fn redirect(&mut self, sockets: BorrowedFd<'_>) {
        let [map, key, fallback] = ARGUMENTS;
        self.emit(LOAD_32, key, CONTEXT, CONTEXT_QUEUE, 0);
        self.set_wide(map, SOURCE_IS_MAP, sockets.as_raw_fd() as u64);
        self.emit(SET, fallback, 0, 0, XDP_PASS);
        self.emit(CALL, 0, 0, 0, REDIRECT_MAP);
        self.emit(EXIT, 0, 0, 0, 0);
    }

    /// Ends with the frame left to the kernel.
    pub fn pass(&mut self) {
        self.emit(SET, RESULT, 0, 0, XDP_PASS);
        self.emit(EXIT, 0, 0, 0, 0);
    }

    pub fn finish(self) -> Vec<Instruction> {
        self.0
    }

    fn read(&mut self, opcode: u8, bits: i32, at: usize) {
        self.emit(opcode, FIELD, FRAME, at as i16, 0);
        self.emit(FROM_BIG_ENDIAN, FIELD, 0, 0, bits);
    }

    fn set_wide(&mut self, register: u8, source: u8, value: u64) {
        self.emit(SET_WIDE, register, source, 0, value as i32);
        self.emit(0, 0, 0, 0, (value >> 32) as i32);
    }

    fn branch(&mut self, opcode: u8, left: u8, right: u8, to: &mut Label) {
        to.0.push(self.0.len());
        self.emit(opcode, left, right, 0, 0);
    }

    fn emit(&mut self, opcode: u8, target: u8, source: u8, offset: i16, immediate: i32) {
        let registers = if cfg!(target_endian = "little") {
            source << 4 | target
        } else {
            target << 4 | source
        };
        self.0.push(Instruction { opcode, registers, offset, immediate });
    }
}
