//! The kubelet's drop-ins, each of which starts the agent with the kubelet, enabled or not.

use std::fs;
use std::path::Path;

use super::Line;
use super::pod_network::remove_file;

const DIRECTORY: &str = "/etc/systemd/system/kubelet.service.d";
const SHIPPED: [(&str, &str); 3] = [
    ("20-external.conf", include_str!("../../systemd/kubelet/20-external.conf")),
    ("20-node-ip.conf", include_str!("../../systemd/kubelet/20-node-ip.conf")),
    ("20-register-first.conf", include_str!("../../systemd/kubelet/20-register-first.conf")),
];

pub fn remove() -> Vec<Line> {
    SHIPPED.iter().filter_map(|(name, shipped)| remove_one(&Path::new(DIRECTORY).join(name), shipped)).collect()
}

/// One that was edited, or is an earlier release's, gets a name that systemd does not read.
fn remove_one(path: &Path, shipped: &str) -> Option<Line> {
    let found = fs::read_to_string(path).ok().filter(|text| text.contains("kube-node-agent.service"))?;
    if found == shipped {
        return remove_file(path);
    }
    let aside = path.with_added_extension("off");
    Some(match fs::rename(path, &aside) {
        Ok(()) => Ok(format!("renamed {} to {}", path.display(), aside.display())),
        Err(error) => Err(format!("cannot rename {}: {error}", path.display())),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::testing::Scratch;

    #[test]
    fn only_an_unchanged_copy_is_deleted_and_a_namesake_stays() {
        let (name, shipped) = SHIPPED[0];
        for (contents, expected) in [
            (shipped.to_owned(), vec![]),
            (format!("{shipped}Nice=1\n"), vec![format!("{name}.off")]),
            ("[Service]\nNice=1\n".to_owned(), vec![name.to_owned()]),
        ] {
            let scratch = Scratch::new();
            fs::write(scratch.path().join(name), &contents).unwrap();
            remove_one(&scratch.path().join(name), shipped);
            let left = fs::read_dir(scratch.path()).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
            assert_eq!(Vec::from_iter(left), expected);
        }
    }
}
