//! The set-up script's download path, against a loopback server laid out like the official release sites.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::{fs, thread};

use lab::*;

/// Serves the files under `root`, and returns the URL.
fn serve(root: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let file = fs::read(format!("{root}{}", head[0].split(' ').nth(1).unwrap()));
            let (status, body) = file.map_or((404, Vec::new()), |body| (200, body));
            write!(stream, "HTTP/1.0 {status} -\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
            stream.write_all(&body).unwrap();
        }
    });
    url
}

#[test]
fn downloads_are_verified_and_cached() {
    sealed(|| {
        let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        let releases = format!("{DIR}/site/v1.34.3/bin/linux/{arch}");
        sh(&format!(
            "mkdir -p {releases} {DIR}/site/v3.4.16/etcd-v3.4.16-linux-{arch}; cd {releases}
             for name in kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl kubeadm; do
                 echo $name > $name; sha256sum $name | head -c 64 > $name.sha256
             done
             cd {DIR}/site/v3.4.16; name=$(ls); echo etcd > $name/etcd
             tar -czf $name.tar.gz $name; sha256sum $name.tar.gz > SHA256SUMS"
        ));
        let url = serve(format!("{DIR}/site"));
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/setup-kubernetes.sh");
        let settings = format!("XDG_CACHE_HOME={DIR}/cache KUBERNETES_RELEASES={url} ETCD_RELEASES={url}");
        let set_up = |folder: &str| run(&format!("K8S_BIN={folder} {settings} '{script}' download"));
        let installed = |name: &str| read(&format!("cache/kube-node-agent/kubernetes-1.34.3/bin/{name}"));

        write(&format!("{releases}/kubelet"), "damaged on the way");
        let refused = set_up("");
        assert!(!refused.ok() && refused.stderr.contains("kubelet does not match"), "{refused:?}");
        assert_eq!(installed("kubelet"), "");

        write(&format!("{releases}/kubelet"), "kubelet\n");
        assert_eq!(set_up("").success().matches("Downloading").count(), 3, "the first five are cached");
        assert_eq!([installed("etcd"), installed("kubelet")], ["etcd\n", "kubelet\n"]);
        assert_eq!(set_up("").success(), "");

        let incomplete = set_up("/nowhere");
        assert!(!incomplete.ok() && incomplete.stderr.contains("lacks etcd"), "{incomplete:?}");
    });
}
