//! What shared memory costs this process.

/// The resident bytes of each pair's memory that it has mapped, whichever side touched them.
pub fn pairs() -> Vec<usize> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let lanes = maps.lines().filter(|line| line.contains("barewire-lanes"));
    let resident = |line: &str| {
        let mut ends = line.split([' ', '-']).map(|it| usize::from_str_radix(it, 16).unwrap());
        let (start, end) = (ends.next().unwrap(), ends.next().unwrap());
        let page = rustix::param::page_size();
        let mut pages = vec![0; (end - start) / page];
        // SAFETY: there is a byte for each page, and nothing else is written.
        assert_eq!(unsafe { libc::mincore(start as _, end - start, pages.as_mut_ptr()) }, 0);
        pages.iter().filter(|&&it| it & 1 == 1).count() * page
    };
    lanes.map(resident).collect()
}
