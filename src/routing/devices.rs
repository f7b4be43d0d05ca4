//! Brings the transports' devices in line.

use super::fault::Fault;
use super::journal::{Journal, Purpose};
use super::transport;
use crate::base::device::Device;
use crate::health::{Health, Severity};
use crate::network::{Desired, Kernel, Mirror, View, WireguardMirror};
use crate::wireguard;

/// Deleting, creating and configuring a device each take a step, and one more finds nothing to do.
const MOST_STEPS: usize = 4;

pub struct DeviceSetup<'a, K> {
    pub kernel: &'a mut K,
    /// Dumped anew after each step, since one write to a link changes much else.
    pub mirror: &'a mut Mirror,
    pub desired: &'a Desired,
    pub health: &'a Health,
    pub purpose: Purpose,
}

impl<K: Kernel> DeviceSetup<'_, K> {
    pub async fn converge(&mut self, device: Device, needed: bool, journal: &mut Journal<'_>) -> Result<(), Fault> {
        // Whatever brought the pass about, a device that has served its time was changed by no one else.
        let is_retiring = device == Device::Wireguard && self.desired.is_drained;
        let purpose = if is_retiring { Purpose::Install } else { self.purpose };
        for _ in 0..MOST_STEPS {
            let writes = transport::device_writes(&View::new(self.desired, self.mirror), device, needed)?;
            if writes.is_empty() {
                self.set_checksum_offload(device).await;
                return if device == Device::Wireguard { self.set_identity(journal).await } else { Ok(()) };
            }
            let outcomes = self.kernel.apply(&writes).await?;
            for (write, outcome) in writes.iter().zip(&outcomes) {
                if outcome.is_ok() {
                    journal.device_written(device, write, purpose);
                }
            }
            if outcomes.iter().any(Result::is_ok) {
                *self.mirror = self.kernel.dump(self.desired.scope()).await?;
            }
            if let Some(error) = outcomes.into_iter().find_map(Result::err) {
                return Err(Fault::DeviceRefused { device, error });
            }
        }
        Err(Fault::DeviceContested(device))
    }

    async fn set_identity(&mut self, journal: &mut Journal<'_>) -> Result<(), Fault> {
        let device = Device::Wireguard;
        let view = View::new(self.desired, self.mirror);
        let (Some(link), Some(change)) = (self.mirror.own_device(device), wireguard::identity_change(&view)) else {
            return Ok(());
        };
        let link = link.index;
        let changed = self.kernel.change_wireguard(link, std::slice::from_ref(&change)).await;
        changed.map_err(|error| Fault::DeviceRefused { device, error })?;
        journal.wireguard_changed(&view, &change, self.purpose);
        self.mirror.wireguard = Some(WireguardMirror::new(self.kernel.read_wireguard(link).await?));
        Ok(())
    }

    async fn set_checksum_offload(&mut self, device: Device) {
        let Some(wanted) = transport::checksum_offload(&self.desired.config, device) else { return };
        let Some(link) = transport::ready_link(&View::new(self.desired, self.mirror), device) else { return };
        match self.kernel.set_checksum_offload(link, wanted).await {
            Ok(changed) => {
                self.health.clear(device.name());
                if changed {
                    tracing::info!("{device}: switched checksum offload {}", if wanted { "on" } else { "off" });
                }
            }
            // It is on by default, so a kernel that cannot be asked needs no telling.
            Err(_) if wanted => self.health.clear(device.name()),
            Err(error) => {
                let message =
                    format!("cannot switch off checksum offload on {device}: {error}; this needs Linux 5.6 or later");
                self.health.raise(device.name(), Severity::Warning, message);
            }
        }
    }
}
