//! Choosing I/O addresses. An IOMMU may be as narrow as 39 bits and has holes, so the CPU's
//! addresses will not do.

use std::io;
use std::mem::offset_of;
use std::ops::RangeInclusive;

use vfio_bindings::bindings::vfio::{
    VFIO_BASE, VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE, VFIO_TYPE, vfio_info_cap_header,
    vfio_iommu_type1_info, vfio_iommu_type1_info_cap_iova_range, vfio_iova_range,
};
use vfio_ioctls::VfioContainer;
use vmm_sys_util::ioctl::{_IOC_NONE, ioctl_expr, ioctl_with_mut_ptr};

/// Where maps go if they can. A null or truncated address then faults, and corrupts nothing.
const PREFERRED_START: u64 = 1 << 32;
/// What every IOMMU translates, for kernels before 5.4, which do not say.
const SURELY_VALID: RangeInclusive<u64> = PREFERRED_START..=(1 << 36) - 1;

/// Asks which addresses the container's IOMMU translates.
pub fn valid_ranges(container: &VfioContainer) -> io::Result<Vec<RangeInclusive<u64>>> {
    let get_info = ioctl_expr(_IOC_NONE, VFIO_TYPE.into(), VFIO_BASE + 12, 0);
    let mut info = vec![0u8; 16 << 10];
    let room = info.len() as u32;
    info[..4].copy_from_slice(&room.to_ne_bytes());
    // SAFETY: the kernel writes no more than the size in the first word.
    if unsafe { ioctl_with_mut_ptr(container, get_info, info.as_mut_ptr()) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(parse_ranges(&info).unwrap_or(vec![SURELY_VALID]))
}

fn parse_ranges(info: &[u8]) -> Option<Vec<RangeInclusive<u64>>> {
    type Ranges = vfio_iommu_type1_info_cap_iova_range;
    let word = |at: usize| Some(u32::from_ne_bytes(*info.get(at..)?.first_chunk()?) as usize);
    let address = |at: usize| Some(u64::from_ne_bytes(*info.get(at..)?.first_chunk()?));

    let first = word(offset_of!(vfio_iommu_type1_info, cap_offset));
    let next = |&at: &usize| word(at + offset_of!(vfio_info_cap_header, next));
    let id = (VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE as u16).to_ne_bytes();
    let mut capabilities = std::iter::successors(first, next).take_while(|&at| at != 0);
    let found = capabilities.find(|&at| info.get(at..at + 2) == Some(&id))?;
    (0..word(found + offset_of!(Ranges, nr_iovas))?)
        .map(|index| found + offset_of!(Ranges, iova_ranges) + index * size_of::<vfio_iova_range>())
        .map(|at| Some(address(at)?..=address(at + offset_of!(vfio_iova_range, end))?))
        .collect()
}

/// A start for `len` bytes that is valid, a multiple of `align` and not zero. It is clear of each
/// `(start, len)` that is `taken` by `align` or more, so that an overrun faults.
pub fn place(
    valid: &[RangeInclusive<u64>],
    taken: &[(u64, u64)],
    len: u64,
    align: u64,
) -> Option<u64> {
    let fits = |&start: &u64| {
        let Some(end) = start.checked_add(len) else { return false };
        let clear = |&(other, other_len): &(u64, u64)| {
            other.saturating_sub(end).max(start.saturating_sub(other + other_len)) >= align
        };
        valid.iter().any(|range| range.contains(&start) && range.contains(&(end - 1)))
            && taken.iter().all(clear)
    };
    let edges = valid.iter().map(|range| *range.start()).chain([PREFERRED_START]);
    edges
        .chain(taken.iter().map(|(start, len)| (start + len).saturating_add(align)))
        .filter_map(|edge| edge.max(1).checked_next_multiple_of(align))
        .filter(fits)
        .min_by_key(|&start| (start < PREFERRED_START, start))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HUGE: u64 = 2 << 20;
    const NARROW: [RangeInclusive<u64>; 2] = [0..=0xfedf_ffff, 0xfef0_0000..=(1 << 39) - 1];

    #[test]
    fn maps_fill_a_narrow_iommu_without_touching_zero_a_hole_or_each_other() {
        let (len, mut taken) = (1 << 30, Vec::new());
        while let Some(start) = place(&NARROW, &taken, len, HUGE) {
            assert!(start != 0 && start % HUGE == 0 && start + len <= 1 << 39);
            assert!(start + len <= 0xfee0_0000 || start >= 0xfef0_0000);
            assert!(taken.iter().all(|&(other, _)| start.abs_diff(other) >= len + HUGE));
            taken.push((start, len));
        }
        assert_eq!((taken[0].0, taken.len()), (1 << 32, 510));
    }

    #[test]
    fn a_freed_range_is_used_again_and_an_impossible_length_is_refused() {
        assert_eq!(place(&NARROW, &[((1 << 32) + 2 * HUGE, HUGE)], HUGE, HUGE), Some(1 << 32));
        assert_eq!(place(&NARROW, &[], 1 << 39, HUGE), None);
        assert_eq!(place(&[0..=u64::MAX], &[], u64::MAX, HUGE), None);
    }

    #[test]
    fn the_ranges_are_found_behind_another_capability() {
        let header =
            |id: u16, next: u32| [&id.to_ne_bytes()[..], &[1, 0], &next.to_ne_bytes()].concat();
        let mut info = [&[0; 16][..], &24u32.to_ne_bytes(), &[0; 4], &header(3, 32)].concat();
        assert_eq!(parse_ranges(&info), None);
        info.extend([&header(1, 0)[..], &2u32.to_ne_bytes(), &[0; 4]].concat());
        info.extend(
            NARROW.iter().flat_map(|it| [it.start(), it.end()]).flat_map(|it| it.to_ne_bytes()),
        );
        assert_eq!(parse_ranges(&info).unwrap(), NARROW);
    }
}
