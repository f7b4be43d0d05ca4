//! Starts qemu with Debian's kernel, both from where `scripts/setup-vm.sh` puts them.

use std::fs;

use crate::process::{Process, cache_dir, sh, start, write};
use crate::seal::DIR;

/// What the guest needs to reach its files and its network. It loads any other module by itself.
const FIRST_MODULES: &str = "virtio_pci virtio_net 9pnet_virtio 9p overlay";

pub struct Hardware<'a> {
    pub name: &'a str,
    /// The host's own folder, as for a [`crate::Host`].
    pub dir: &'a str,
    pub tap: &'a str,
    pub mac: &'a str,
    /// The Unix socket at which qemu offers the second serial port. It boots once that has a client.
    pub serial: &'a str,
}

/// The log is the guest's console.
pub fn boot(hardware: &Hardware<'_>) -> Process {
    let Hardware { name, dir, tap, mac, serial } = hardware;
    let cache = format!("{}/vm", cache_dir());
    let Ok(cache) = fs::canonicalize(&cache) else { panic!("{cache} is missing: run `make setup`") };
    let cache = cache.display().to_string();
    let version = sh(&format!("ls '{cache}/usr/lib/modules'")).trim().to_owned();
    let initrd = make_initrd(&cache, &version, dir);
    // The kernel hands the settings that it does not know to init, as its environment.
    // With norandmaps a program lies where it lay before, so qemu need not translate it again.
    let kernel_line = format!(
        "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests norandmaps \
         vm_cache=\"{cache}\" vm_lab={DIR} vm_dir={dir}"
    );
    // Emulated, since KVM is often missing or broken where tests run.
    let command = format!(
        "LD_LIBRARY_PATH='{cache}/usr/lib/x86_64-linux-gnu' QEMU_MODULE_DIR='{cache}/usr/lib/x86_64-linux-gnu/qemu' \
         '{cache}/usr/bin/qemu-system-x86_64' -L '{cache}/usr/share/qemu' -L '{cache}/usr/share/seabios' \
         -accel tcg -m 768 -nodefaults -no-user-config -display none -no-reboot \
         -serial stdio -serial unix:{serial},server=on \
         -netdev tap,id=eth0,ifname={tap},script=no,downscript=no -device virtio-net-pci,netdev=eth0,mac={mac},romfile= \
         -virtfs local,mount_tag=machine,path=/,readonly=on,security_model=none,multidevs=remap \
         -virtfs local,mount_tag=lab,path={DIR},security_model=none,multidevs=remap \
         -kernel '{cache}/boot/kernel' -initrd {initrd} -append '{kernel_line}'"
    );
    start(&format!("{name}-console"), &command)
}

/// Returns its path. The modules are numbered in the order to load them in.
fn make_initrd(cache: &str, version: &str, dir: &str) -> String {
    write(&format!("{dir}/initrd/init"), include_str!("init.sh"));
    sh(&format!(
        r#"cd {dir}/initrd; chmod +x init; mkdir -p bin modules; cp /bin/busybox bin
           modprobe --dirname '{cache}' --set-version {version} --show-depends --all {FIRST_MODULES} >../modules.txt
           number=100
           sed -n 's/^insmod \(.*[^ ]\) *$/\1/p' ../modules.txt | awk '!seen[$0]++' | while read -r module; do
               number=$((number + 1)); cp "$module" "modules/$number-${{module##*/}}"
           done
           find . | busybox cpio -o -H newc >../initrd.cpio"#
    ));
    format!("{dir}/initrd.cpio")
}
