use std::{
    fs,
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        net::UnixStream,
    },
    path::{Path, PathBuf},
    time::Duration,
};

use driftlog_engine::model::clip;
use serde::Serialize;
use tokio::net::UnixListener;
use tokio_util::task::AbortOnDropHandle;

use super::{Question, Request, SOCKET, socket_path, source::Live};

const MAX_QUESTION_BYTES: u64 = 1 << 20;
const QUESTION_TIMEOUT: Duration = Duration::from_secs(5);

/// Listens until it is dropped. Only the user that runs the daemon can connect.
pub(crate) struct Server {
    socket: PathBuf,
    inode: u64,
    _accepting: AbortOnDropHandle<()>,
}

impl Server {
    /// The caller holds the log's lock, so a socket that is already there is a dead daemon's.
    pub fn listen(log: &Path, daemon: Live) -> io::Result<Self> {
        let socket = log.join(SOCKET);
        _ = fs::remove_file(&socket);
        let (path, _link) = socket_path(log)?;
        let listener = UnixListener::bind(path)?;
        fs::set_permissions(&socket, fs::Permissions::from_mode(0o600))?;
        let accepting = tokio::spawn(async move {
            loop {
                let daemon = daemon.clone();
                match listener.accept().await.and_then(|(stream, _)| stream.into_std()) {
                    // A thread, because reading the log blocks and a slow reader must hold up nothing.
                    Ok(stream) => _ = std::thread::Builder::new().spawn(move || serve(&stream, &daemon)),
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
        Ok(Self {
            inode: fs::metadata(&socket)?.ino(),
            socket,
            _accepting: AbortOnDropHandle::new(accepting),
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // If the folder was replaced, the socket in it may be another daemon's.
        if fs::metadata(&self.socket).is_ok_and(|socket| socket.ino() == self.inode) {
            _ = fs::remove_file(&self.socket);
        }
    }
}

fn serve(stream: &UnixStream, daemon: &Live) -> io::Result<()> {
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(QUESTION_TIMEOUT))?;
    let mut question = String::new();
    BufReader::new(stream.take(MAX_QUESTION_BYTES)).read_line(&mut question)?;
    let mut out = BufWriter::with_capacity(1 << 16, stream);
    match serde_json::from_str(&question)? {
        Question::Status => say(&mut out, &daemon.status())?,
        Question::Submit { cluster, request, by } => {
            let by = clip(&by);
            let answer =
                daemon.ask(|answer| Request::Submit { cluster: cluster.clone(), request, by, answer })?;
            let said = say(&mut out, &answer).and_then(|()| out.flush());
            if let Ok(operation) = answer {
                // The command keeps its connection open for as long as it runs.
                _ = said
                    .and_then(|()| stream.set_read_timeout(None))
                    .and_then(|()| io::copy(&mut { stream }, &mut io::sink()));
                daemon.tell(Request::Leave { cluster, operation });
            }
        }
        Question::Withdraw { cluster, operation } => {
            say(&mut out, &daemon.ask(|answer| Request::Withdraw { cluster, operation, answer })?)?
        }
        Question::Head => say(&mut out, &daemon.head())?,
        Question::Audit { question } => {
            let answer = question.answer(&daemon.log_handle.open());
            say(&mut out, &answer.as_ref().map(String::len))?;
            out.write_all(answer.unwrap_or_default().as_bytes())?;
        }
        Question::Order { cluster, order, by } => {
            let by = clip(&by);
            say(&mut out, &daemon.ask(|answer| Request::Order { cluster, order, by, answer })?)?;
        }
        Question::Records { from } => {
            let (anchor, lines) = daemon.log_handle.lines_from(from);
            say(&mut out, &anchor)?;
            for line in lines {
                // The client checks the chain, and names the place where this is no record.
                out.write_all(&line.unwrap_or_else(|_| b"unreadable".to_vec()))?;
                out.write_all(b"\n")?;
            }
        }
    }
    out.flush()
}

fn say(out: &mut impl Write, answer: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, answer)?;
    out.write_all(b"\n")
}
