//! Checksums with the instructions that this x86-64 processor turns out to have.
//!
//! A long CRC is folded with carry-less multiplication: a 128-bit lane times x^n is congruent to a
//! short product, which is added to the lane n bits further on. The CRC instruction does the rest.

use core::arch::x86_64::*;
use core::mem::transmute;

use super::Sum;
use super::crc::shift;

cpufeatures::new!(has_avx2, "avx2");
cpufeatures::new!(has_clmul, "sse4.2", "pclmulqdq");
cpufeatures::new!(has_wide_clmul, "sse4.2", "pclmulqdq", "avx512f", "vpclmulqdq");

/// From this length folding is faster than the CRC instruction alone.
const FOLD_FROM: usize = 192;

#[inline]
pub(super) fn sum(start: Sum, bytes: &[u8]) -> Option<Sum> {
    #[target_feature(enable = "avx2")]
    fn with_avx2(start: Sum, bytes: &[u8]) -> Sum {
        start.in_lanes(bytes)
    }
    // SAFETY: the processor has the feature.
    has_avx2::get().then(|| unsafe { with_avx2(start, bytes) })
}

/// The remainder of `bytes`, starting from all ones.
#[inline]
pub(super) fn crc(bytes: &[u8]) -> Option<u32> {
    if bytes.len() >= FOLD_FROM && has_wide_clmul::get() {
        // SAFETY: the processor has the features.
        return Some(unsafe { fold_wide(bytes) });
    }
    crc_narrow(bytes)
}

#[inline]
pub(super) fn crc_narrow(bytes: &[u8]) -> Option<u32> {
    // SAFETY: the processor has the features.
    has_clmul::get()
        .then(|| unsafe { if bytes.len() >= FOLD_FROM { fold(bytes) } else { serial(!0, bytes) } })
}

#[inline]
#[target_feature(enable = "sse4.2")]
fn serial(start: u32, bytes: &[u8]) -> u32 {
    let (words, rest) = bytes.as_chunks();
    let (halves, rest) = rest.as_chunks();
    let crc =
        words.iter().fold(start.into(), |crc, &it| _mm_crc32_u64(crc, u64::from_le_bytes(it)));
    let crc = halves.iter().fold(crc as u32, |crc, &it| _mm_crc32_u32(crc, u32::from_le_bytes(it)));
    rest.iter().fold(crc, |crc, &byte| _mm_crc32_u8(crc, byte))
}

/// The multipliers that move a lane's two halves `bytes` further on.
const fn stride(bytes: usize) -> __m128i {
    const ONE: u32 = 1 << 31;
    let halves = [shift(ONE, 8 * bytes + 31) as u64, shift(ONE, 8 * bytes - 33) as u64];
    // SAFETY: any 16 bytes are a vector.
    unsafe { transmute(halves) }
}

#[inline]
fn lanes(block: &[u8; 64]) -> [__m128i; 4] {
    // SAFETY: any 16 bytes are a vector.
    unsafe { transmute(*block) }
}

#[inline]
#[target_feature(enable = "pclmulqdq")]
fn carry(lane: __m128i, stride: __m128i, onto: __m128i) -> __m128i {
    let (low, high) =
        (_mm_clmulepi64_si128::<0x00>(lane, stride), _mm_clmulepi64_si128::<0x11>(lane, stride));
    _mm_xor_si128(_mm_xor_si128(low, onto), high)
}

/// The remainder of four lanes that `rest` follows.
#[inline]
#[target_feature(enable = "sse4.2,pclmulqdq")]
fn finish([a, b, c, d]: [__m128i; 4], rest: &[u8]) -> u32 {
    let lane = carry(c, const { stride(16) }, d);
    let lane = carry(a, const { stride(48) }, carry(b, const { stride(32) }, lane));
    let crc = _mm_crc32_u64(0, _mm_cvtsi128_si64(lane) as u64);
    serial(_mm_crc32_u64(crc, _mm_extract_epi64::<1>(lane) as u64) as u32, rest)
}

#[target_feature(enable = "sse4.2,pclmulqdq")]
fn fold(bytes: &[u8]) -> u32 {
    let ([first, blocks @ ..], rest) = bytes.as_chunks() else { return serial(!0, bytes) };
    let mut sums = lanes(first);
    sums[0] = _mm_xor_si128(sums[0], _mm_cvtsi32_si128(!0));
    for block in blocks {
        for (sum, lane) in sums.iter_mut().zip(lanes(block)) {
            *sum = carry(*sum, const { stride(64) }, lane);
        }
    }
    finish(sums, rest)
}

#[inline]
#[target_feature(enable = "avx512f,vpclmulqdq")]
fn carry_wide(sum: __m512i, stride: __m128i, onto: __m512i) -> __m512i {
    const XOR_OF_THREE: i32 = 0x96;
    let stride = _mm512_broadcast_i32x4(stride);
    let low = _mm512_clmulepi64_epi128::<0x00>(sum, stride);
    _mm512_ternarylogic_epi64::<XOR_OF_THREE>(
        low,
        _mm512_clmulepi64_epi128::<0x11>(sum, stride),
        onto,
    )
}

#[target_feature(enable = "sse4.2,pclmulqdq,avx512f,vpclmulqdq")]
fn fold_wide(bytes: &[u8]) -> u32 {
    // SAFETY: any 64 bytes are a vector.
    let load = |block: &[u8; 64]| unsafe { transmute::<[u8; 64], __m512i>(*block) };
    let ([first, second, blocks @ ..], rest) = bytes.as_chunks() else { return serial(!0, bytes) };
    // Two sums in turn hide the multiplier's latency.
    let mut even = _mm512_xor_si512(load(first), _mm512_zextsi128_si512(_mm_cvtsi32_si128(!0)));
    let mut odd = load(second);
    for block in blocks {
        (even, odd) = (odd, carry_wide(even, const { stride(128) }, load(block)));
    }
    let sum = carry_wide(even, const { stride(64) }, odd);
    // SAFETY: a wide vector is four narrow ones.
    finish(unsafe { transmute::<__m512i, [__m128i; 4]>(sum) }, rest)
}
