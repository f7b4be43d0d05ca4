//! The image's archive. `daemon_set` runs it under containerd.

use lab::*;

use crate::support::*;

#[test]
fn the_image_is_reproducible_and_holds_its_programs_and_their_licences() {
    sealed(|| {
        let archive = sh(&format!("ls {}/*.oci.tar", package("oci", "1.0"))).trim().to_owned();
        sh(&format!("mv {archive} {DIR}/first.tar"));
        package("oci", "1.0");
        sh(&format!("cmp {archive} {DIR}/first.tar"));

        let skopeo = format!("skopeo --insecure-policy --tmpdir {DIR}");
        let config = run(&format!("{skopeo} inspect --config oci-archive:{archive}")).json();
        assert_eq!(config["config"]["Entrypoint"], json!(["/usr/bin/kube-node-agent"]));
        // A copy checks every digest.
        let layer =
            run(&format!("{skopeo} copy -q oci-archive:{archive} dir:{DIR}/copy; cat {DIR}/copy/manifest.json"));
        let layer = layer.json()["layers"][0]["digest"].as_str().unwrap().replace("sha256:", "");
        sh(&format!("cd {DIR}; mkdir root; tar --no-same-owner -C root -xzf copy/{layer}"));

        let inside = |command: &str| sh(&format!("chroot {DIR}/root {command}"));
        inside("nft 'add table ip a; add chain ip a b; add rule ip a b meta l4proto sctp accept'");
        for program in ["iptables-nft", "ip6tables-nft"] {
            inside(&format!("{program} -A FORWARD -m mark --mark 0x10/0x10 -m comment --comment a -j ACCEPT"));
            assert_mentions(&inside(&format!("{program}-save")), &["0x10/0x10"]);
        }
        inside("iptables-legacy --version");
        let packages = sh(&format!("ls {DIR}/root/var/lib/dpkg/status.d"));
        assert_mentions(&packages, &["nftables", "iptables", "libc6", "libgmp10", "ca-certificates"]);
        assert_mentions(
            &read("root/etc/ssl/certs/ca-certificates.crt"),
            &[&read("/etc/ssl/certs/Amazon_Root_CA_1.pem")],
        );
        for file in packages.lines().map(|it| format!("{it}/copyright")).chain(["kube-node-agent/LICENSE".into()]) {
            assert_ne!(read(&format!("root/usr/share/doc/{file}")), "", "{file}");
        }
        assert_eq!(sh(&format!("cd {DIR}/root; ls usr/bin; find . -perm /6000")), "kube-node-agent\n");
    })
}
