//! One run of a container: a process in an otherwise empty root, made with bubblewrap.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    path::{self, Path, PathBuf},
    process::{Command, Stdio},
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{Sandbox, items, text, volumes::Mount};
use crate::{Error, error::Context, files, kubernetes::process::Program};

/// Hands bubblewrap our pipe as descriptor 3, and sends all output to the log.
const REDIRECT: &str = r#"exec "$@" 3>&1 >&2"#;
const KILLED: i32 = 137;

pub(super) struct Image {
    program: PathBuf,
    /// Each as its place on the host and in the container.
    libraries: OnceLock<Vec<(PathBuf, PathBuf)>>,
}

impl Image {
    pub fn of(program: &Path) -> Self {
        Self {
            program: path::absolute(program).unwrap_or_else(|_| program.into()),
            libraries: OnceLock::new(),
        }
    }

    fn libraries(&self) -> &[(PathBuf, PathBuf)] {
        self.libraries.get_or_init(|| {
            let mut entries = ldd(&self.program);
            if entries.is_empty() {
                // A Go program may need the loader and nothing else, and then ldd calls it static.
                entries.extend(ldd(Path::new("/bin/sh")).into_iter().filter(|(name, path)| name == path));
            }
            // The loader has no cache in there, but it does look where libc is.
            let libc = entries.iter().find(|(name, _)| name.starts_with("libc."));
            let home = libc.and_then(|(_, path)| Path::new(path).parent()).unwrap_or(Path::new("/lib"));
            entries.iter().map(|(name, path)| (path.into(), home.join(name))).collect()
        })
    }
}

/// Each library's name and path. The loader's name is its path.
fn ldd(program: &Path) -> Vec<(String, String)> {
    let listing = Command::new("ldd").arg(program).output().map(|output| output.stdout).unwrap_or_default();
    let listing = String::from_utf8_lossy(&listing);
    let entries = listing.lines().filter_map(|line| Some(line.trim().rsplit_once(" (")?.0));
    let entries = entries.map(|entry| entry.split_once(" => ").unwrap_or((entry, entry)));
    entries.filter(|(_, path)| path.starts_with('/')).map(|(name, path)| (name.into(), path.into())).collect()
}

/// Everything that a run needs from Kubernetes.
pub(super) struct Launch {
    pub image: Arc<Image>,
    pub command: Vec<String>,
    pub arguments: Vec<String>,
    pub environment: Vec<(String, String)>,
    pub mounts: Vec<Mount>,
}

impl Launch {
    /// Where the program appears. `command` may name it, but the image holds nothing else.
    fn entrypoint(&self) -> Result<PathBuf, Error> {
        let name = self.image.program.file_name().unwrap_or_default();
        match self.command.first().map(Path::new) {
            None => Ok(Path::new("/").join(name)),
            Some(command) if command.file_name() == Some(name) => Ok(Path::new("/").join(command)),
            Some(command) => Err(Error::failed(format!("exec: {command:?}: no such file or directory"))),
        }
    }

    fn options(&self, sandbox: &Sandbox) -> Result<Vec<OsString>, Error> {
        let (container, entrypoint) = (sandbox.container(), self.entrypoint()?);
        let group = sandbox.security("runAsGroup").as_u64().unwrap_or(sandbox.user());
        // As process 1 it ignores a SIGTERM that it has no handler for, as in a real container.
        let fixed = format!(
            "--unshare-user --unshare-pid --unshare-ipc --unshare-uts --as-pid-1 --die-with-parent --cap-drop ALL \
             --clearenv --json-status-fd 3 --proc /proc --dev /dev --uid {} --gid {group} --hostname {}",
            sandbox.user(),
            sandbox.hostname()
        );
        let mut options: Vec<OsString> = fixed.split(' ').map(Into::into).collect();
        let mut bind = |source: &Path, target: &Path, read_only: bool| {
            options.extend([
                if read_only { "--ro-bind" } else { "--bind" }.into(),
                source.into(),
                target.into(),
            ]);
        };
        bind(&self.image.program, &entrypoint, true);
        self.image.libraries().iter().for_each(|(source, target)| bind(source, target, true));
        bind(&sandbox.dir.join("hosts"), Path::new("/etc/hosts"), true);
        self.mounts.iter().for_each(|mount| bind(&mount.source, &mount.target, mount.read_only));
        bind(&sandbox.termination_log(), Path::new(text(&container["terminationMessagePath"])), false);

        let working_dir = container["workingDir"].as_str().unwrap_or("/");
        options.extend(["--dir", working_dir, "--chdir", working_dir].map(Into::into));
        if sandbox.security("readOnlyRootFilesystem") == true {
            options.extend(["--remount-ro", "/"].map(Into::into));
        }
        for (name, value) in &self.environment {
            options.extend(["--setenv", name, value].map(Into::into));
        }
        options.extend(["--".into(), entrypoint.into()]);
        options.extend(self.command.iter().skip(1).chain(&self.arguments).map(Into::into));
        Ok(options)
    }

    /// Blocks until the process has ended, and gives its exit code. The process dies with the calling thread.
    pub fn run(&self, sandbox: &Sandbox, process: &Process, started: impl FnOnce()) -> Result<i32, Error> {
        let mut child = Command::new("/bin/sh")
            .args(["-c", REDIRECT, "sh"])
            .arg(Program::on_path("bwrap")?.path)
            .args(self.options(sandbox)?)
            .env_clear()
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(prepare_files(sandbox)?)
            .process_group(0)
            .spawn()
            .cannot("start bubblewrap")?;
        let lines = child.stdout.take().into_iter().flat_map(|pipe| BufReader::new(pipe).lines());
        let mut reports =
            lines.map_while(Result::ok).filter_map(|line| serde_json::from_str::<Value>(&line).ok());
        let mut next = |key: &str| reports.find_map(|report| i32::try_from(report[key].as_i64()?).ok());
        if let Some(pid) = next("child-pid").and_then(Pid::from_raw) {
            let name = format!("/proc/{}/comm", pid.as_raw_pid());
            let is_setting_up = || fs::read_to_string(&name).is_ok_and(|name| name == "bwrap\n");
            while is_setting_up() && !process.state().doomed && matches!(child.try_wait(), Ok(None)) {
                thread::sleep(Duration::from_millis(1));
            }
            process.began(pid);
            started();
        }
        // Reported only if the program itself was reached.
        let exit_code = next("exit-code");
        process.state().pid = None;
        child.wait().cannot("wait for bubblewrap")?;
        exit_code.or(process.state().doomed.then_some(KILLED)).ok_or_else(|| {
            let log = fs::read_to_string(&sandbox.log).unwrap_or_default();
            Error::failed(format!(
                "failed to create the container: {}",
                log.lines().last().unwrap_or_default()
            ))
        })
    }
}

/// Gives the log.
fn prepare_files(sandbox: &Sandbox) -> Result<File, Error> {
    sandbox.log.parent().into_iter().chain([&*sandbox.dir]).try_for_each(files::create_dir)?;
    let mut hosts = format!("127.0.0.1 localhost\n{} {}\n", sandbox.address, sandbox.hostname());
    for alias in items(&sandbox.spec()["hostAliases"]) {
        hosts.extend(
            items(&alias["hostnames"]).iter().map(|name| format!("{} {}\n", text(&alias["ip"]), text(name))),
        );
    }
    files::write_public(&sandbox.dir.join("hosts"), hosts)?;
    files::write_public(&sandbox.termination_log(), "")?;
    File::options()
        .create(true)
        .append(true)
        .open(&sandbox.log)
        .cannot(format_args!("write {}", sandbox.log.display()))
}

/// The means to signal one run, before, while and after it exists.
#[derive(Clone, Default)]
pub(super) struct Process(Arc<Mutex<ProcessState>>);

#[derive(Default)]
struct ProcessState {
    pid: Option<Pid>,
    doomed: bool,
    out_of_memory: bool,
}

impl ProcessState {
    fn signal(&self, signal: Signal) -> bool {
        self.pid.is_some_and(|pid| kill_process(pid, signal).is_ok())
    }
}

impl Process {
    fn state(&self) -> MutexGuard<'_, ProcessState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn began(&self, pid: Pid) {
        let mut state = self.state();
        state.pid = Some(pid);
        if state.doomed {
            state.signal(Signal::KILL);
        }
    }

    pub fn pid(&self) -> Option<u32> {
        self.state().pid.map(|pid| pid.as_raw_pid().unsigned_abs())
    }

    pub fn set_frozen(&self, frozen: bool) {
        self.state().signal(if frozen { Signal::STOP } else { Signal::CONT });
    }

    pub fn terminate(&self) {
        self.state().signal(Signal::TERM);
    }

    pub fn kill(&self) {
        let mut state = self.state();
        state.doomed = true;
        state.signal(Signal::KILL);
    }

    pub fn kill_for_memory(&self) -> bool {
        let mut state = self.state();
        state.out_of_memory = true;
        state.signal(Signal::KILL)
    }

    pub fn reason_for(&self, exit_code: i32) -> &'static str {
        match exit_code {
            0 => "Completed",
            KILLED if self.state().out_of_memory => "OOMKilled",
            _ => "Error",
        }
    }
}
