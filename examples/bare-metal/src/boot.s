# From the loader's 32-bit mode to `main`, by the PVH boot protocol.

.set PAGE, 4096
.set LARGE_PAGE, 2 << 20
.set WRITABLE, 0x03                     # and present
.set DEVICE, WRITABLE | 0x98            # uncached, and large

.section .note.pvh, "a", @note
    .balign 4
    .long 4, 4, 18                      # the lengths of name and value; XEN_ELFNOTE_PHYS32_ENTRY
    .asciz "Xen"
    .long boot

.section .bss.boot, "aw", @nobits
    .balign PAGE
top_table:      .skip PAGE
gigabytes:      .skip PAGE
directories:    .skip 4 * PAGE
page_tables:    .skip 4 * PAGE
stack_guard:    .skip PAGE
                .skip {STACK}
stack_top:
command_line:   .skip 256

.section .rodata.boot, "a"
    .balign 8
segments:
    .quad 0
    .quad 0x00af9b000000ffff            # 64-bit code
segments_pointer:
    .word segments_pointer - segments - 1
    .long segments

# Writes the entry in %eax, and its successors `step` apart, from %edi while it is below `end`.
.macro entries step, end
1:  mov %eax, (%edi)
    add $8, %edi
    add $\step, %eax
    jc 2f
    cmp $\end, %eax
    jb 1b
2:
.endm

.section .text.boot, "ax"
.code32
.global boot
boot:
    cld
    mov $bss_start, %edi
    mov $image_end, %ecx
    sub %edi, %ecx
    xor %eax, %eax
    rep stosb

    # The loader's start_info is at %ebx, in memory that will not be mapped.
    mov 24(%ebx), %esi
    test %esi, %esi
    jz 1f
    mov $command_line, %edi
    mov $255, %ecx
    rep movsb
1:
    # Map the image and the devices at their physical addresses. Any other access, a stack overflow
    # included, stops the machine.
    movl $gigabytes + WRITABLE, top_table
    mov $gigabytes, %edi
    mov $directories + WRITABLE, %eax
    entries PAGE, directories + 4 * PAGE
    mov $directories, %edi
    mov $page_tables + WRITABLE, %eax
    entries PAGE, page_tables + 4 * PAGE
    mov $image_start + WRITABLE, %eax
    mov %eax, %edi
    shr $12, %edi
    lea page_tables(, %edi, 8), %edi
    entries PAGE, image_end + WRITABLE
    mov $stack_guard, %edi
    shr $12, %edi
    movl $0, page_tables(, %edi, 8)
    mov $directories + {DEVICES} / LARGE_PAGE * 8, %edi
    mov ${DEVICES} + DEVICE, %eax
    entries LARGE_PAGE, 0xffffffff

    mov $top_table, %eax
    mov %eax, %cr3
    mov $1 << 5, %eax                   # CR4.PAE
    mov %eax, %cr4
    mov $0xc0000080, %ecx
    rdmsr
    or $1 << 8, %eax                    # EFER.LME
    wrmsr
    mov $1 << 31 | 1, %eax              # CR0.PG and CR0.PE, with the caches on
    mov %eax, %cr0
    lgdt segments_pointer
    ljmp $8, $long_mode

.code64
long_mode:
    mov $stack_top, %esp
    mov $command_line, %edi
    call {start}
