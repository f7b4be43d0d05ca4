//! Proxies that lead to the API server alone, whatever they are asked for, and note who asked for what.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use lab::*;

pub struct Relay {
    pub port: u16,
    callers: Receiver<String>,
}

impl Relay {
    pub fn http() -> Relay {
        Relay::start(http_greeting)
    }

    pub fn socks() -> Relay {
        Relay::start(socks_greeting)
    }

    /// `USER:PASSWORD HOST:PORT` for each connection since the last call. With no login, only the second part.
    pub fn take_callers(&self) -> Vec<String> {
        self.callers.try_iter().collect()
    }

    fn start(greet: fn(&mut TcpStream) -> io::Result<String>) -> Relay {
        let listener = TcpListener::bind((API_IP, 0)).unwrap();
        let (port, (noted, callers)) = (listener.local_addr().unwrap().port(), channel());
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let Ok(caller) = greet(&mut client) else { continue };
                noted.send(caller.trim().to_owned()).ok();
                let server = TcpStream::connect((API_IP, 6443)).unwrap();
                let ways = [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)];
                for (mut from, mut to) in ways {
                    thread::spawn(move || io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Write)));
                }
            }
        });
        Relay { port, callers }
    }
}

fn http_greeting(client: &mut TcpStream) -> io::Result<String> {
    let lines = BufReader::new(&*client).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let target = head.first().and_then(|line| line.strip_prefix("CONNECT ")?.split(' ').next());
    let target = target.ok_or(io::ErrorKind::InvalidData)?;
    let login = head.iter().find_map(|line| line.strip_prefix("Proxy-Authorization: Basic ")).unwrap_or_default();
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    Ok(format!("{} {target}", String::from_utf8_lossy(&BASE64_STANDARD.decode(login).unwrap())))
}

/// RFC 1928, and RFC 1929 for the password.
fn socks_greeting(client: &mut TcpStream) -> io::Result<String> {
    const WITH_PASSWORD: u8 = 2;
    const IPV4: u8 = 1;
    let [_version] = fixed(client)?;
    let mut login = String::new();
    if counted(client)?.as_bytes().contains(&WITH_PASSWORD) {
        client.write_all(&[5, WITH_PASSWORD])?;
        let [_version] = fixed(client)?;
        login = format!("{}:{}", counted(client)?, counted(client)?);
        client.write_all(&[1, 0])?;
    } else {
        client.write_all(&[5, 0])?;
    }
    let [_version, _command, _, kind] = fixed(client)?;
    let host = if kind == IPV4 { Ipv4Addr::from(fixed::<4>(client)?).to_string() } else { counted(client)? };
    let port = u16::from_be_bytes(fixed(client)?);
    client.write_all(&[5, 0, 0, IPV4, 0, 0, 0, 0, 0, 0])?;
    Ok(format!("{login} {host}:{port}"))
}

fn fixed<const N: usize>(client: &mut TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    client.read_exact(&mut bytes).map(|()| bytes)
}

fn counted(client: &mut TcpStream) -> io::Result<String> {
    let [length] = fixed(client)?;
    io::read_to_string(client.take(length.into()))
}
