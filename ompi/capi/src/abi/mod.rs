//! The numbers of the two ABIs: constants, handles and error codes. Nothing here follows a pointer.

pub mod codes;
pub mod handles;
pub mod predefined;

/// Every constant of `mpi.h`, whether or not a call needs it.
#[allow(dead_code)]
pub mod constants {
    use super::Constant;
    include!("../../generated/constants.rs");

    /// The handler behind `MPI::ERRORS_THROW_EXCEPTIONS`. It returns, and the C++ bindings then throw.
    pub const MPIR_ERRORS_THROW_EXCEPTIONS: Constant = Constant(0x5400_0002, Constant::NONE);
}

/// The binary interface through which a call came.
///
/// The ABI is a value and not a type, so that most calls are compiled once. The calls on the
/// message path are inlined into one entry point per ABI, where the value is a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    /// MPICH's ABI, in `libmpi.so.12`.
    Mpich,
    /// The standard ABI of MPI 5.0, in `libmpi_abi.so.1`.
    Standard,
}

impl Abi {
    /// The size of a handle in memory. Every handle's value fits in 32 bits.
    #[inline(always)]
    pub const fn handle_width(self) -> u8 {
        match self {
            Self::Mpich => 4,
            Self::Standard => 8,
        }
    }
}

/// A constant's value in the MPICH ABI, then in the standard ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Constant(i32, i32);

impl Constant {
    /// The value in an ABI that lacks the constant, or in which the constant is not a number.
    const NONE: i32 = i32::MIN;

    #[inline(always)]
    pub const fn of(self, abi: Abi) -> i32 {
        match abi {
            Abi::Mpich => self.0,
            Abi::Standard => self.1,
        }
    }

    /// The value of a constant that is a handle.
    #[inline(always)]
    pub const fn handle(self, abi: Abi) -> u32 {
        self.of(abi) as u32
    }

    /// The value of a constant that is a pointer.
    #[inline(always)]
    pub const fn address(self, abi: Abi) -> usize {
        self.of(abi) as usize
    }
}
