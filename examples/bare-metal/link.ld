/* Everything that the kernel uses, from 1 MiB up. `boot.s` maps no other memory. */
ENTRY(boot)

PHDRS {
    code PT_LOAD;
    data PT_LOAD;
    note PT_NOTE;
}

SECTIONS {
    . = 1M;
    image_start = .;
    .note : { KEEP(*(.note.pvh)) } :code :note
    .text : { *(.text .text.*) } :code
    .rodata : { *(.rodata .rodata.* .data.rel.ro .data.rel.ro.* .got) } :code

    . = ALIGN(4K);
    .data : { *(.data .data.*) } :data
    .bss : { bss_start = .; *(.bss .bss.*) } :data
    image_end = .;

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}

ASSERT(image_end <= 8M, "boot.s has page tables for the first 8 MiB alone")
