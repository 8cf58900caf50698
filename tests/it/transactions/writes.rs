//! Runs a program so that each of its writes waits for the test, which may let it through, fail it
//! or end the program there. The kernel does the stopping, so the product needs no hooks for this
//! and no write can go around it.
#![expect(unsafe_code, reason = "seccomp has no safe interface")]

use std::fs::File;
use std::io::Error;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::process::{Child, Command, ExitStatus};
use std::{fs, mem, thread};

use libc::{c_long, seccomp_notif, seccomp_notif_resp, sock_filter};

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    /// Creates or empties a file, if the flags in this argument say so.
    Opens(usize),
    /// Writes to the descriptor in the first argument.
    Fills,
    Syncs,
    Alters,
    /// Works on a full disk too.
    Deletes,
}

const CALLS: &[(c_long, Effect)] = &[
    (libc::SYS_openat, Effect::Opens(2)),
    (libc::SYS_write, Effect::Fills),
    (libc::SYS_writev, Effect::Fills),
    (libc::SYS_pwrite64, Effect::Fills),
    (libc::SYS_ftruncate, Effect::Fills),
    (libc::SYS_fsync, Effect::Syncs),
    (libc::SYS_fdatasync, Effect::Syncs),
    (libc::SYS_copy_file_range, Effect::Alters),
    (libc::SYS_fchmod, Effect::Alters),
    (libc::SYS_fchmodat, Effect::Alters),
    (libc::SYS_linkat, Effect::Alters),
    (libc::SYS_mkdirat, Effect::Alters),
    (libc::SYS_renameat, Effect::Alters),
    (libc::SYS_renameat2, Effect::Alters),
    (libc::SYS_symlinkat, Effect::Alters),
    (libc::SYS_unlinkat, Effect::Deletes),
];

const OLDER_CALLS: &[(c_long, Effect)] = cfg_select! {
    target_arch = "x86_64" => &[
        (libc::SYS_open, Effect::Opens(1)),
        (libc::SYS_chmod, Effect::Alters),
        (libc::SYS_link, Effect::Alters),
        (libc::SYS_mkdir, Effect::Alters),
        (libc::SYS_rename, Effect::Alters),
        (libc::SYS_symlink, Effect::Alters),
        (libc::SYS_rmdir, Effect::Deletes),
        (libc::SYS_unlink, Effect::Deletes),
    ],
    _ => &[],
};

/// A program whose writes, and those of the git that it starts, are stopped.
pub struct Watched {
    child: Child,
    listener: OwnedFd,
}

/// A write that has not happened yet.
pub struct Write {
    id: u64,
    effect: Effect,
    /// Made by git, and not by the gateway itself.
    pub is_gits: bool,
}

impl Watched {
    pub fn start(mut command: Command) -> Self {
        let nothing = || File::options().read(true).write(true).open("/dev/null").unwrap();
        command.stdin(nothing()).stdout(nothing()).stderr(nothing());
        // A filter stays with its thread for good, and children inherit it. This one would stop
        // itself by opening a file, so the program's streams are open already.
        let starting = thread::spawn(move || (install_filter(), command.spawn().unwrap()));
        let (listener, child) = starting.join().unwrap();
        Self { child, listener }
    }

    /// `None` once the program has ended.
    pub fn next_write(&mut self) -> Option<Write> {
        while self.child.try_wait().unwrap().is_none() {
            let Some(call) = receive(&self.listener) else { continue };
            match classify(&call) {
                Some(write) => return Some(write),
                None => answer(&self.listener, call.id, Answer::Proceed),
            }
        }
        None
    }

    pub fn allow(&self, write: Write) {
        // Only a power cut could tell the difference, and the test is many times quicker.
        let how = if write.effect == Effect::Syncs { Answer::Skip } else { Answer::Proceed };
        answer(&self.listener, write.id, how);
    }

    /// Answers as a full disk does.
    pub fn refuse(&self, write: Write) {
        let how = if write.effect == Effect::Deletes { Answer::Proceed } else { Answer::NoSpace };
        answer(&self.listener, write.id, how);
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: it takes no pointer, and the child has not been waited for, so the id is its own.
        assert_eq!(unsafe { libc::kill(self.child.id().cast_signed(), signal) }, 0);
    }

    /// Lets all other writes through, until the program and all that it started have ended.
    pub fn finish(mut self) -> ExitStatus {
        while let Some(write) = self.next_write() {
            self.allow(write);
        }
        let status = self.child.wait().unwrap();
        while poll(&self.listener) & libc::POLLHUP == 0 {
            if let Some(call) = receive(&self.listener) {
                answer(&self.listener, call.id, Answer::Proceed);
            }
        }
        status
    }
}

fn calls() -> impl Iterator<Item = &'static (c_long, Effect)> {
    CALLS.iter().chain(OLDER_CALLS)
}

/// `None` if the call changes no file, or is a server's.
fn classify(call: &seccomp_notif) -> Option<Write> {
    let &(_, effect) = calls().find(|(number, _)| *number == c_long::from(call.data.nr))?;
    let is_write = match effect {
        Effect::Opens(flags) => call.data.args[flags] as i32 & (libc::O_CREAT | libc::O_TRUNC) != 0,
        Effect::Fills => {
            let file = format!("/proc/{}/fd/{}", call.pid, call.data.args[0]);
            fs::metadata(file).is_ok_and(|it| it.is_file())
        }
        Effect::Syncs | Effect::Alters | Effect::Deletes => true,
    };
    if !is_write {
        return None;
    }
    let program = fs::read_link(format!("/proc/{}/exe", call.pid)).ok()?;
    let is_gits = program.ends_with("git");
    (is_gits || program.ends_with("gateway")).then_some(Write { id: call.id, effect, is_gits })
}

fn install_filter() -> OwnedFd {
    let instruction = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    // The call's number is the first field of what a filter is shown.
    let mut filter = vec![instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for &(number, _) in calls() {
        filter.push(instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, number as u32, 1));
        filter.push(instruction(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0));
    }
    filter.push(instruction(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: `program` and `filter` outlive the call, which gives a new descriptor or -1.
    unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        let listener = libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program);
        assert!(listener >= 0, "no seccomp listener: {}", Error::last_os_error());
        OwnedFd::from_raw_fd(listener as i32)
    }
}

fn poll(listener: &OwnedFd) -> i16 {
    let mut entry = libc::pollfd { fd: listener.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: `entry` is one valid item.
    unsafe { libc::poll(&raw mut entry, 1, 1) };
    entry.revents
}

/// `None` if no call comes within a millisecond, or a signal takes it back.
fn receive(listener: &OwnedFd) -> Option<seccomp_notif> {
    if poll(listener) & libc::POLLIN == 0 {
        return None;
    }
    // SAFETY: the struct is plain numbers, and the kernel wants it zeroed before it fills it.
    unsafe {
        let mut call: seccomp_notif = mem::zeroed();
        let status = libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call);
        (status == 0).then_some(call)
    }
}

enum Answer {
    Proceed,
    Skip,
    NoSpace,
}

fn answer(listener: &OwnedFd, id: u64, answer: Answer) {
    let (error, flags) = match answer {
        Answer::Proceed => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        Answer::Skip => (0, 0),
        Answer::NoSpace => (-libc::ENOSPC, 0),
    };
    let response = seccomp_notif_resp { id, val: 0, error, flags };
    // SAFETY: the kernel only reads `response`. It fails harmlessly if the caller has died.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
}
