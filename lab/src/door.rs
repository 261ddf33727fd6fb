//! Loopback ports that stay ours while nothing listens on them.

use std::{
    future::poll_fn,
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    ops::Range,
    sync::{Arc, Mutex, PoisonError},
    task::{Poll, Waker},
    time::Duration,
};

use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    runtime::Handle,
};

use crate::{
    error::{Context, Error},
    tasks::Life,
};

const TALOS_PORT: u16 = 50000;
/// Services and pods have the networks from 127.96 on.
const FREE_NETWORKS: Range<u8> = 10..96;

/// A socket that is bound but never listens: connections are refused, and the kernel gives the port to
/// nobody who asks for a free one.
pub(crate) struct ReservedPort {
    pub address: SocketAddr,
    _holder: TcpSocket,
}

impl ReservedPort {
    pub fn new() -> Result<Self, Error> {
        let reserve = || {
            let holder = TcpSocket::new_v4()?;
            holder.bind((Ipv4Addr::LOCALHOST, 0).into())?;
            share(&holder)?;
            io::Result::Ok(Self { address: holder.local_addr()?, _holder: holder })
        };
        reserve().cannot("reserve a port on 127.0.0.1")
    }

    /// Talos's own port on a network 127.N.0.0/16 that no other lab has. The socket is not shared, so it
    /// fails to bind where another lab holds the network.
    pub fn in_free_network() -> Result<Self, Error> {
        let reserve = |network| {
            let (holder, address) =
                (TcpSocket::new_v4().ok()?, SocketAddr::from(([127, network, 0, 1], TALOS_PORT)));
            holder.bind(address).ok()?;
            Some(Self { address, _holder: holder })
        };
        FREE_NETWORKS
            .into_iter()
            .find_map(reserve)
            .ok_or_else(|| Error::failed(format!("cannot reserve port {TALOS_PORT} on any loopback network")))
    }

    /// The same host in the network of this port.
    pub fn neighbour(&self, host: Ipv4Addr) -> Ipv4Addr {
        let IpAddr::V4(own) = self.address.ip() else { return host };
        Ipv4Addr::new(127, own.octets()[1], host.octets()[2], host.octets()[3])
    }

    pub fn listen(&self) -> io::Result<TcpListener> {
        listen(self.address)
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    share(&socket)?;
    socket.bind(address)?;
    socket.listen(1024)
}

fn share(socket: &TcpSocket) -> io::Result<()> {
    socket.set_reuseaddr(true)?;
    socket.set_reuseport(true)
}

/// A listener that opens and shuts at once, so that its port never lags behind the simulation.
pub(crate) struct Door {
    port: Arc<ReservedPort>,
    runtime: Handle,
    state: Mutex<DoorState>,
}

#[derive(Default)]
struct DoorState {
    open: Option<(TcpListener, Life)>,
    acceptor: Option<Waker>,
}

impl Door {
    pub fn shut() -> Result<Self, Error> {
        ReservedPort::new().map(Self::on)
    }

    pub fn on(port: ReservedPort) -> Self {
        Self { port: Arc::new(port), runtime: Handle::current(), state: Mutex::default() }
    }

    /// Another with the same port number, for [`Door::set_at`] to open on another address.
    pub fn twin(&self) -> Self {
        Self { port: self.port.clone(), runtime: self.runtime.clone(), state: Mutex::default() }
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    /// Opens it for connections that last as long as the given life, or shuts it.
    pub fn set(&self, open_for: Option<&Life>) {
        self.set_at(Ipv4Addr::LOCALHOST, open_for);
    }

    pub fn set_at(&self, host: Ipv4Addr, open_for: Option<&Life>) {
        let address = SocketAddr::from((host, self.address().port()));
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(life) = open_for else {
            state.open = None;
            return;
        };
        state.open.take_if(|(listener, _)| listener.local_addr().is_ok_and(|bound| bound != address));
        if let Some((_, current)) = &mut state.open {
            current.clone_from(life);
        } else {
            let _runtime = self.runtime.enter();
            match listen(address) {
                Ok(listener) => state.open = Some((listener, life.clone())),
                Err(error) => tracing::error!(%address, %error, "the lab cannot listen"),
            }
            if let Some(acceptor) = state.acceptor.take() {
                acceptor.wake();
            }
        }
    }

    /// Only one task may wait here.
    pub async fn accept(&self) -> (TcpStream, Life) {
        loop {
            let accepted = poll_fn(|context| {
                let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
                state.acceptor = Some(context.waker().clone());
                let Some((listener, life)) = &state.open else { return Poll::Pending };
                listener.poll_accept(context).map_ok(|(stream, _)| (stream, life.clone()))
            });
            match accepted.await {
                Ok((stream, life)) if stream.set_nodelay(true).is_ok() => return (stream, life),
                Ok(_) => {}
                Err(error) => {
                    // Most likely out of file descriptors, which trying again at once does not cure.
                    tracing::warn!(%error, "the lab cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            }
        }
    }
}
