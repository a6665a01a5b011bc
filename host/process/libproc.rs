//! macOS: the kernel's table of processes. The crates for this need Apple's SDK to be built.
#![expect(unsafe_code)]

use std::ffi::c_int;
use std::{io, ptr};

use super::family::Process;

/// macOS gives out no more pids than this.
const MAX_PROCESSES: usize = 100_000;

/// Every running process that this user may look into.
pub fn table() -> io::Result<Vec<Process>> {
    let mut pids = vec![0 as c_int; MAX_PROCESSES];
    let bytes = size_of_val(pids.as_slice()) as c_int;
    // SAFETY: the buffer has that many bytes.
    let count = unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), bytes) };
    if count <= 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(pids.into_iter().take(count as usize).filter_map(process).collect())
}

/// `None` for one that has ended, or is another user's.
pub fn process(pid: i32) -> Option<Process> {
    let bytes = size_of::<libc::proc_bsdinfo>() as c_int;
    // SAFETY: the structure is all integers, and has that many bytes. `getsid` takes any number.
    let (written, info, session) = unsafe {
        let mut info: libc::proc_bsdinfo = std::mem::zeroed();
        let written =
            libc::proc_pidinfo(pid, libc::PROC_PIDTBSDINFO, 0, (&raw mut info).cast(), bytes);
        (written, info, libc::getsid(pid))
    };
    (pid > 0 && written == bytes && info.pbi_status != libc::SZOMB).then_some(Process {
        pid,
        started: (info.pbi_start_tvsec, info.pbi_start_tvusec),
        parent: info.pbi_ppid.cast_signed(),
        session,
    })
}

/// Its arguments and environment. The kernel leaves out the latter for a protected program.
pub fn start_record(pid: i32) -> Option<Vec<u8>> {
    let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, pid];
    let mut ask = |buffer: *mut u8, length: &mut usize| {
        // SAFETY: the name has three parts, and the buffer is null or has `length` bytes.
        unsafe {
            libc::sysctl(name.as_mut_ptr(), 3, buffer.cast(), length, ptr::null_mut(), 0) == 0
        }
    };
    let mut length = 0;
    ask(ptr::null_mut(), &mut length).then_some(())?;
    // The size that it tells may leave out the count of arguments.
    let mut record = vec![0; length + size_of::<c_int>()];
    length = record.len();
    ask(record.as_mut_ptr(), &mut length).then_some(())?;
    record.truncate(length);
    Some(record)
}
