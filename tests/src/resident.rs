//! What this process holds: descriptors, and memory.

use std::ops::Range;

/// The addresses of each pair's memory that it has mapped.
pub fn mappings() -> Vec<Range<usize>> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let range = |line: &str| {
        let mut ends = line.split([' ', '-']).map(|it| usize::from_str_radix(it, 16).unwrap());
        ends.next().unwrap()..ends.next().unwrap()
    };
    maps.lines().filter(|line| line.contains("barewire-lanes")).map(range).collect()
}

/// The resident bytes of each of those, whichever side touched them.
pub fn pairs() -> Vec<usize> {
    let resident = |range: Range<usize>| {
        let page = rustix::param::page_size();
        let mut pages = vec![0; range.len() / page];
        // SAFETY: there is a byte for each page, and nothing else is written.
        assert_eq!(unsafe { libc::mincore(range.start as _, range.len(), pages.as_mut_ptr()) }, 0);
        pages.iter().filter(|&&it| it & 1 == 1).count() * page
    };
    mappings().into_iter().map(resident).collect()
}

/// How many descriptors it has open.
pub fn descriptors() -> usize {
    // One is the listing's own.
    std::fs::read_dir("/proc/self/fd").unwrap().count() - 1
}

/// The resident bytes that are its own, and no file's.
pub fn private_bytes() -> usize {
    let text = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let size = text.lines().find_map(|line| line.strip_prefix("Anonymous:")?.strip_suffix("kB"));
    size.expect("the kernel gives a resident size").trim().parse::<usize>().unwrap() << 10
}
