//! Pods, pings, and connections that tell where they seem to come from.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::thread;
use std::time::Duration;

use lab::*;

use super::agents::join_for_pods;

pub const PORT: u16 = 8080;
const PATIENCE: Duration = Duration::from_secs(1);
/// Answers come from threads of the test, which a busy machine may hold up.
const PATIENCE_FOR_AN_ANSWER: Duration = Duration::from_secs(10);

/// Listens on [`PORT`] until the test ends, and answers each connection with its source address.
pub fn tell_callers(host: &Host) {
    let listener = host.listen(&format!("[::]:{PORT}"));
    thread::spawn(move || {
        while let Ok((mut stream, caller)) = listener.accept() {
            writeln!(stream, "{}", caller.ip().to_canonical()).ok();
        }
    });
}

/// Answers each datagram to [`PORT`] with the host's name, until the test ends.
pub fn answer_datagrams(host: &Host) {
    let (socket, name) = (host.inside(|| UdpSocket::bind(("::", PORT)).unwrap()), host.name.clone());
    thread::spawn(move || {
        while let Ok((_, caller)) = socket.recv_from(&mut [0; 64]) {
            socket.send_to(name.as_bytes(), caller).ok();
        }
    });
}

/// A socket that keeps its source port, and so its conntrack entry.
pub fn datagram_client(from: &Host, address: &str, port: u16) -> UdpSocket {
    let socket = from.inside(|| UdpSocket::bind((if address.contains(':') { "::" } else { "0.0.0.0" }, 0)).unwrap());
    socket.connect((address, port)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// The name of the host that answers a datagram, or nothing.
pub fn ask(client: &UdpSocket) -> String {
    let mut answer = [0; 64];
    let length = client.send(b"?").and_then(|_| client.recv(&mut answer)).unwrap_or(0);
    String::from_utf8_lossy(&answer[..length]).into_owned()
}

/// As [`ask`], for a single datagram that must be answered.
pub fn ask_once(from: &Host, address: &str, port: u16) -> String {
    let client = datagram_client(from, address, port);
    client.set_read_timeout(Some(PATIENCE_FOR_AN_ANSWER)).unwrap();
    ask(&client)
}

pub fn connect(from: &Host, address: &str, port: u16) -> Option<TcpStream> {
    from.inside(|| TcpStream::connect_timeout(&SocketAddr::new(address.parse().unwrap(), port), PATIENCE).ok())
}

/// The source address that the listener saw, or nothing if there was no answer.
pub fn call(from: &Host, address: &str, port: u16) -> String {
    let mut line = String::new();
    if let Some(stream) = connect(from, address, port) {
        stream.set_read_timeout(Some(PATIENCE_FOR_AN_ANSWER)).unwrap();
        BufReader::new(stream).read_line(&mut line).ok();
    }
    line.trim().to_owned()
}

#[track_caller]
pub fn wait_seen_as(from: &Host, address: &str, source: &str) {
    wait_eq(&format!("the source of {}'s call to {address}", from.name), source, || call(from, address, PORT));
}

#[track_caller]
pub fn wait_answer(from: &Host, address: &str, port: u16) {
    wait(&format!("{} to reach port {port} of {address}", from.name), || !call(from, address, port).is_empty());
}

#[track_caller]
pub fn wait_ping(from: &Host, target: &str) {
    wait(&format!("{} to reach {target}", from.name), || from.ping(target));
}

/// Host nN's hand-made pod, in both families.
pub fn pod_on(host: &Host) -> Pod {
    let n = &host.name[1..];
    host.add_pod(&format!("p{n}"), &[&format!("10.244.{n}.2"), &format!("fd00:244:0:{n}::2")])
}

/// Starts the host's agent, and a pod that [tells callers](tell_callers) their address.
pub fn listening_peer(host: &Host) -> (Process, Pod) {
    let agent = join_for_pods(host, "");
    let pod = host.cni_pod(&format!("p{}", &host.name[1..]));
    tell_callers(&pod);
    (agent, pod)
}

/// Both ways, and in both families.
pub fn reach_each_other(a: &Pod, b: &Pod) -> bool {
    [(a, b), (b, a)].iter().all(|(from, to)| from.ping(&to.ip) && from.ping(&to.ip6))
}

pub fn datagrams_of_any_size_arrive(from: &Pod, to: &Pod) {
    let [sender, receiver] = [from, to].map(|pod| pod.inside(|| UdpSocket::bind("[::]:7000").unwrap()));
    receiver.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    for target in [&to.ip, &to.ip6] {
        for size in (1370..1500).chain([2800, 3000, 9000, 60_000]) {
            sender.send_to(&vec![0; size], (target.as_str(), 7000)).unwrap();
            assert_eq!(receiver.recv(&mut [0; 65_536]).ok(), Some(size), "to {target}");
        }
    }
}

/// Pings twenty times a second for as long as `disturbance` takes, and requires an answer to every one.
pub fn without_loss(from: &Host, targets: &[&str], disturbance: impl FnOnce()) {
    targets.iter().for_each(|target| wait_ping(from, target));
    let pings: Vec<Process> =
        targets.iter().map(|to| from.start(&format!("ping-{to}"), &format!("ping -n -i 0.05 {to}"))).collect();
    all_answered(&Vec::from_iter(pings.iter().map(|ping| || ping.log())), disturbance);
}

/// `logs` give what running `ping` commands have printed.
pub fn all_answered(logs: &[impl Fn() -> String], disturbance: impl FnOnce()) {
    let answered = |log: String| -> Vec<u32> {
        // The last line may be half written.
        let lines = log.split_inclusive('\n').filter(|line| line.contains("bytes from") && line.ends_with('\n'));
        lines.filter_map(|line| line.split_once("icmp_seq=")?.1.split(' ').next()?.parse().ok()).collect()
    };
    let more_answers = || {
        for log in logs {
            let before = answered(log()).len();
            wait("more answers", || answered(log()).len() > before + 3);
        }
    };
    more_answers();
    disturbance();
    more_answers();
    for log in logs {
        let mut numbers = answered(log());
        numbers.sort_unstable();
        let lost = Vec::from_iter((1..numbers[numbers.len() - 1]).filter(|it| numbers.binary_search(it).is_err()));
        assert_eq!(
            lost,
            [0; 0],
            "of {} pings, some were lost: {}",
            numbers[numbers.len() - 1],
            log().lines().take(2).collect::<String>()
        );
        assert!(numbers.is_sorted_by(|a, b| a < b), "pings were answered twice");
    }
}

/// Counts the packets that reach the router with a pod's address, and are for neither the private range nor the
/// cluster's. A host that is still starting answers a peer's first probe by its default route.
pub fn watch_for_leaks(router: &Host) -> impl Fn() -> Value {
    router.sh("nft 'table inet watch {
                 counter leaks {}
                 chain in {
                   type filter hook prerouting priority raw
                   ip saddr 10.244.0.0/16 ip daddr != { 172.16.0.0/12, 10.244.0.0/16 } counter name leaks
                   ip6 saddr fd00:244::/48 ip6 daddr != fd00:244::/48 counter name leaks
                 }
               }'");
    || router.run("nft --json list counter inet watch leaks").json()["nftables"][1]["counter"]["packets"].clone()
}
