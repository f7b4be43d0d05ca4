//! Creates, configures and deletes the transports' devices.

use super::fault::Fault;
use super::log::{PassLog, Purpose};
use super::transport;
use crate::base::device::Device;
use crate::health::{Health, Severity};
use crate::network::{Desired, Kernel, Mirror, View};
use crate::wireguard;

/// Deleting, creating and configuring a device each take a step, and one more finds nothing to do.
const MAX_STEPS: usize = 4;

pub struct DeviceSetup<'a, K> {
    pub kernel: &'a mut K,
    /// Dumped anew after each step, since one write to a link changes much else.
    pub mirror: &'a mut Mirror,
    pub desired: &'a Desired,
    pub health: &'a Health,
    pub purpose: Purpose,
}

impl<K: Kernel> DeviceSetup<'_, K> {
    pub async fn converge(&mut self, device: Device, needed: bool, log: &mut PassLog<'_>) -> Result<(), Fault> {
        // Deleting a drained device is never a repair, whatever caused the pass.
        let is_retiring = device == Device::Wireguard && self.desired.is_drained;
        let purpose = if is_retiring { Purpose::Install } else { self.purpose };
        for _ in 0..MAX_STEPS {
            let writes = transport::device_writes(&View::new(self.desired, self.mirror), device, needed)?;
            if writes.is_empty() {
                match device {
                    Device::Vxlan(_) => self.set_checksum_offload(device).await,
                    Device::Wireguard => self.set_identity(log).await?,
                }
                return Ok(());
            }
            let outcomes = self.kernel.apply(&writes).await?;
            for (write, outcome) in writes.iter().zip(&outcomes) {
                if outcome.is_ok() {
                    log.device_written(device, write, purpose);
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

    async fn set_identity(&mut self, log: &mut PassLog<'_>) -> Result<(), Fault> {
        let device = Device::Wireguard;
        let view = View::new(self.desired, self.mirror);
        let (Some(link), Some(change)) = (self.mirror.own_device(device), wireguard::identity_change(&view)) else {
            return Ok(());
        };
        let changed = self.kernel.change_wireguard(link.index, std::slice::from_ref(&change)).await;
        changed.map_err(|error| Fault::DeviceRefused { device, error })?;
        log.wireguard_changed(&view, &change, self.purpose);
        Ok(wireguard::peers::read_device(self.kernel, self.mirror).await?)
    }

    async fn set_checksum_offload(&mut self, device: Device) {
        let wanted = self.desired.config.checksum_offload;
        let Some(link) = transport::ready_link(&View::new(self.desired, self.mirror), device) else { return };
        match self.kernel.set_checksum_offload(link, wanted).await {
            Ok(changed) => {
                self.health.clear(device.name());
                if changed {
                    tracing::info!("{device}: switched checksum offload {}", if wanted { "on" } else { "off" });
                }
            }
            // Offload is on by default, so it does not matter that this kernel cannot set it.
            Err(_) if wanted => self.health.clear(device.name()),
            Err(error) => {
                let message =
                    format!("cannot switch off checksum offload on {device}: {error}; this needs Linux 5.6 or later");
                self.health.raise(device.name(), Severity::Warning, message);
            }
        }
    }
}
