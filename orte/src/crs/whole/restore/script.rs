//! A script: a list of system calls and the few instructions that run it, packaged as a shared
//! object.
//!
//! The calls replace all of a process's memory, so the script must need no stack and no library.
//! The dynamic loader starts the object as an auditor, before it has run or loaded anything else.

use std::arch::global_asm;
use std::ffi::c_long;
use std::ops::Range;

use super::super::maps::PAGE;

/// The offsets of the object's parts. The data follow the calls.
const DYNAMIC: usize = 0x120;
const TABLES: usize = 0x180;
const SETTINGS: usize = 0x1c0;
const CODE: usize = 0x200;
const CALLS: usize = PAGE;

/// Added to a call's number to say that its first argument is an offset from the vDSO's start.
pub const FROM_VDSO: c_long = 1 << 32;
/// Given in place of a call's number to load the stack pointer and `rax`, and jump.
pub const JUMP: c_long = -1;
/// Expected results of a call: `SUCCESS` accepts any result but a failure, and `ANYTHING` any at all.
pub const SUCCESS: usize = usize::MAX;
pub const ANYTHING: usize = usize::MAX - 1;

// The settings are the object's descriptor, its length, and the address at which it runs. Each call
// is its number, six arguments, the expected result, and the address and length of the message to
// print if the result differs.
global_asm!(
    ".pushsection .rodata.skein_script, \"a\"",
    ".globl skein_script_start, skein_script_end",
    ".hidden skein_script_start, skein_script_end",
    "skein_script_start:",
    // The auxiliary vector follows the environment, which is the third argument.
    "2: add rdx, 8", "cmp qword ptr [rdx - 8], 0", "jne 2b",
    "xor r15d, r15d",
    "3: mov rax, [rdx]", "add rdx, 16",
    "cmp rax, {vdso}", "cmove r15, [rdx - 8]",
    "test rax, rax", "jnz 3b",
    "lea rbx, [rip + skein_script_start - {code} + {settings}]",
    "mov r8, [rbx]", "mov rsi, [rbx + 8]", "mov rdi, [rbx + 16]",
    "mov edx, {protection}", "mov r10d, {flags}", "xor r9d, r9d", "mov eax, {mmap}", "syscall",
    "cmp rax, rdi", "jne 7f",
    "lea rax, [rip + 4f]", "sub rax, rbx", "lea rax, [rdi + rax + {settings}]",
    "lea rbx, [rdi + {calls}]", "jmp rax",
    "4: mov rax, [rbx]", "mov rdi, [rbx + 8]", "mov rsi, [rbx + 16]", "mov rdx, [rbx + 24]",
    "mov r10, [rbx + 32]", "mov r8, [rbx + 40]", "mov r9, [rbx + 48]",
    "test rax, rax", "js 8f",
    "btr rax, 32", "jnc 5f", "add rdi, r15",
    "5: syscall",
    "mov rcx, [rbx + 56]", "add rbx, 80",
    "cmp rcx, -2", "je 4b",
    "cmp rcx, rax", "je 9f",
    "cmp rcx, -1", "jne 6f",
    "9: cmp rax, -4096", "jb 4b",
    "6: mov edi, 2", "mov rsi, [rbx - 16]", "mov rdx, [rbx - 8]", "mov eax, {write}", "syscall",
    "7: mov edi, 1", "mov eax, {exit}", "syscall",
    "8: mov rsp, rdi", "mov rax, rsi", "jmp rdx",
    "skein_script_end:",
    ".popsection",
    vdso = const libc::AT_SYSINFO_EHDR,
    settings = const SETTINGS,
    code = const CODE,
    calls = const CALLS,
    protection = const libc::PROT_READ | libc::PROT_EXEC,
    flags = const libc::MAP_PRIVATE | libc::MAP_FIXED_NOREPLACE,
    mmap = const libc::SYS_mmap,
    write = const libc::SYS_write,
    exit = const libc::SYS_exit_group,
);

fn code() -> &'static [u8] {
    unsafe extern "C" {
        static skein_script_start: u8;
        static skein_script_end: u8;
    }
    let (start, end) = (&raw const skein_script_start, &raw const skein_script_end);
    // SAFETY: the two symbols enclose the constant above.
    unsafe { std::slice::from_raw_parts(start, end.addr() - start.addr()) }
}

#[derive(Clone, Copy)]
pub enum Argument {
    Number(usize),
    /// The address of what [`Script::add`] has added.
    Data(usize),
    /// The offset in the script's file of what [`Script::add`] has added.
    Stored(usize),
}

impl Argument {
    pub fn in_file(self) -> Self {
        if let Self::Data(offset) = self { Self::Stored(offset) } else { self }
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl From<$type> for Argument {
            fn from(number: $type) -> Self {
                Self::Number(number as usize)
            }
        }
    )*};
}
numbers!(usize, u64, i32);

/// Adds a call, and the result that it must give, to a script.
macro_rules! call {
    ($script:expr, $number:expr, [$($argument:expr),*] => $result:expr) => {
        $script.call($number, &[$($argument.into()),*], $result)
    };
}
pub(super) use call;

#[derive(Default)]
pub struct Script {
    calls: Vec<Argument>,
    data: Vec<u8>,
    message: Range<usize>,
}

impl Script {
    pub fn add(&mut self, bytes: &[u8]) -> Argument {
        let start = self.data.len().next_multiple_of(8);
        self.data.resize(start, 0);
        self.data.extend(bytes);
        Argument::Data(start)
    }

    /// Sets the line that is printed if one of the calls that follow fails.
    pub fn on_failure(&mut self, line: &str) {
        self.add(line.as_bytes());
        self.message = self.data.len() - line.len()..self.data.len();
    }

    pub fn call(&mut self, number: c_long, arguments: &[Argument], result: usize) {
        let arguments = (0..6).map(|at| arguments.get(at).copied().unwrap_or(0.into()));
        self.calls.extend([Argument::Number(number as usize)].into_iter().chain(arguments));
        self.calls.extend([
            result.into(),
            Argument::Data(self.message.start),
            self.message.len().into(),
        ]);
    }

    /// Returns the bytes of the shared object, for a file that will be open as `descriptor`. The
    /// script maps itself at the address `home` and runs there.
    pub fn finish(self, descriptor: usize, home: usize) -> Vec<u8> {
        let data = CALLS + 8 * self.calls.len();
        let len = data + self.data.len();
        let mut file = vec![0; CALLS];
        let mut put = |at: usize, words: &[usize]| {
            let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
            file[at..at + bytes.len()].copy_from_slice(&bytes);
        };
        // The header: 64 bits, little-endian, shared, x86-64, and four segments that follow it.
        put(0, &[0x01_0102_464c_457f, 0, 0x1_003e_0003, 0, 64, 0, 0x38_0040 << 32, 4]);
        // The first page is loaded twice: to be run, and after that to be written, since before
        // glibc 2.35 the loader relocates the dynamic section in place.
        put(64, &[5 << 32 | 1, 0, 0, 0, PAGE, PAGE, PAGE]);
        put(120, &[6 << 32 | 1, 0, PAGE, PAGE, PAGE, PAGE, PAGE]);
        put(176, &[6 << 32 | 2, DYNAMIC, PAGE + DYNAMIC, PAGE + DYNAMIC, 96, 96, 8]);
        // The stack need not be executable.
        put(232, &[6 << 32 | 0x6474_e551, 0, 0, 0, 0, 0, 16]);
        // DT_INIT, and tables of hashes, strings and symbols that are empty.
        put(DYNAMIC, &[12, CODE, 4, TABLES, 5, TABLES, 6, TABLES, 11, 24, 0, 0]);
        put(SETTINGS, &[descriptor, len, home]);
        file[CODE..CODE + code().len()].copy_from_slice(code());
        file.extend(self.calls.iter().flat_map(|argument| match *argument {
            Argument::Number(number) => number.to_le_bytes(),
            Argument::Stored(offset) => (data + offset).to_le_bytes(),
            Argument::Data(offset) => (home + data + offset).to_le_bytes(),
        }));
        file.extend(self.data);
        file
    }
}
