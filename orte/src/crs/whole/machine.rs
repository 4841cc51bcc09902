//! The processor features that a running process may rely on, and the check that a new host has
//! them.

use std::arch::x86_64::{__cpuid_count, CpuidResult};

use opal::help::Result;

use super::record::Machine;
use crate::error;

/// Each entry is a leaf, a subleaf and a register of `cpuid`, and the bit and name of each
/// instruction set in that register. Libraries choose their code by these bits when they start.
const FEATURES: [(u32, u32, usize, &str); 7] = [
    (
        1,
        0,
        2,
        "0 sse3 1 pclmulqdq 9 ssse3 12 fma 13 cx16 19 sse4_1 20 sse4_2 22 movbe 23 popcnt \
        25 aes 26 xsave 28 avx 29 f16c 30 rdrand",
    ),
    (
        7,
        0,
        1,
        "3 bmi1 5 avx2 8 bmi2 11 rtm 16 avx512f 17 avx512dq 18 rdseed 19 adx 21 avx512ifma \
        23 clflushopt 24 clwb 28 avx512cd 29 sha_ni 30 avx512bw 31 avx512vl",
    ),
    (
        7,
        0,
        2,
        "1 avx512vbmi 6 avx512_vbmi2 8 gfni 9 vaes 10 vpclmulqdq 11 avx512_vnni \
        12 avx512_bitalg 14 avx512_vpopcntdq",
    ),
    (7, 0, 3, "8 avx512_vp2intersect 22 amx_bf16 23 avx512_fp16 24 amx_tile 25 amx_int8"),
    (7, 1, 0, "4 avx_vnni 5 avx512_bf16 23 avx_ifma"),
    (0xd, 1, 0, "1 xsavec"),
    (0x8000_0001, 0, 2, "5 abm 6 sse4a 11 xop 16 fma4"),
];

/// The XSAVE state components in a signal's frame, after the first two, as `cpuid` numbers them.
const REGISTER_KINDS: std::ops::Range<u32> = 2..20;

fn cpuid(leaf: u32, subleaf: u32) -> [u32; 4] {
    if leaf > __cpuid_count(leaf & 0x8000_0000, 0).eax {
        return [0; 4];
    }
    let CpuidResult { eax, ebx, ecx, edx } = __cpuid_count(leaf, subleaf);
    [eax, ebx, ecx, edx]
}

fn register_offset(kind: u32) -> u32 {
    // SAFETY: the processor has the instruction.
    let enabled =
        is_x86_feature_detected!("xsave").then(|| unsafe { std::arch::x86_64::_xgetbv(0) });
    if enabled.unwrap_or(0) >> kind & 1 == 0 { 0 } else { cpuid(0xd, kind)[1] }
}

impl Machine {
    pub fn here() -> Self {
        Self {
            features: FEATURES.iter().map(|&(leaf, sub, at, _)| cpuid(leaf, sub)[at]).collect(),
            register_offsets: REGISTER_KINDS.map(register_offset).collect(),
        }
    }

    /// Fails unless a process that ran on the processor `self` can continue on the processor `here`.
    pub fn check(&self, here: &Self) -> Result<()> {
        let mut lacking = Vec::new();
        for ((saved, now), (.., names)) in self.features.iter().zip(&here.features).zip(FEATURES) {
            let words = Vec::from_iter(names.split_whitespace());
            let is_lost =
                |bit: &str| bit.parse().is_ok_and(|bit: u32| (saved & !now) >> bit & 1 != 0);
            lacking.extend(words.chunks(2).filter(|pair| is_lost(pair[0])).map(|pair| pair[1]));
        }
        if !lacking.is_empty() {
            return Err(error!(
                "this processor lacks {}, which the program may be using; restart on one like that \
                 which it ran on",
                lacking.join(", ")
            ));
        }
        // The kernel would accept a signal frame of another layout, and clear the vector registers.
        let mut offsets = self.register_offsets.iter().zip(&here.register_offsets);
        if offsets.any(|(&saved, &now)| saved != now && saved != 0) {
            return Err(error!(
                "this processor lacks some registers that the program's had, or stores them in \
                 another order; restart on one like that which it ran on"
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lesser_processor_is_named() {
        let here = Machine::here();
        let (mut greater, mut lesser) = (here.clone(), here.clone());
        greater.features[1] |= 1 << 5 | 1 << 16;
        lesser.features[1] &= !(1 << 5 | 1 << 16);
        assert_eq!(lesser.check(&greater), Ok(()));
        assert!(greater.check(&lesser).unwrap_err().to_string().contains("lacks avx2, avx512f,"));

        let mut fewer = here.clone();
        fewer.register_offsets.fill(0);
        greater = Machine { register_offsets: vec![576; 18], ..here.clone() };
        assert!(greater.check(&fewer).unwrap_err().to_string().contains("registers"));
    }
}
