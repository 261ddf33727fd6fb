//! Renews client certificates. Only the certificate and its key change in the file, and only once they have worked.

use base64::{Engine, prelude::BASE64_STANDARD};
use driftlog_engine::{model::Span, spec::Credential};

use super::LocalSteps;
use crate::clients::{
    certificate::ClientCertificate,
    credentials::Credentials,
    kubernetes,
    talos::{Talosconfig, live_config},
};
use crate::executor::attempt::{StepError, failed, refused};

impl LocalSteps {
    pub(super) async fn renew(
        &self,
        credentials: &[Credential],
        valid_for: Span,
    ) -> Result<String, StepError> {
        let mut renewed = Vec::new();
        for which in credentials {
            let place = match which {
                Credential::Talosconfig => Some(&self.access.talos),
                Credential::Kubeconfig => self.access.kubernetes.as_ref(),
            };
            let place = place.ok_or_else(|| failed("no kubeconfig is given"))?;
            let old = place.read().await.map_err(failed)?;
            let (was, is) = match which {
                Credential::Talosconfig => self.issue_for_talos(&old, valid_for).await?,
                Credential::Kubeconfig => self.issue_for_kubernetes(&old).await?,
            };
            let new = swap(&old, &was, &is).ok_or_else(|| {
                refused(format!("{place} must be UTF-8, with its certificate and key each on one line"))
            })?;
            let candidate =
                Credentials::Candidate { bytes: new.clone(), in_place_of: Box::new(place.clone()) };
            let proof: Result<(), tower::BoxError> = match which {
                // Only an admin may read the config.
                Credential::Talosconfig => self
                    .talos
                    .with_credentials(candidate)
                    .read(None, |node| async move { live_config::read(&node).await })
                    .await
                    .map(drop)
                    .map_err(Into::into),
                Credential::Kubeconfig => {
                    kubernetes::prove(candidate, self.talos.clone()).await.map_err(Into::into)
                }
            };
            proof.map_err(|why| {
                failed(format!("the new {which} does not work, so the old one stays: {why}"))
            })?;
            place.replace(&old, &new).await.map_err(failed)?;
            renewed.push(format!("the {which} is valid until {}", is.expires));
        }
        Ok(renewed.join("; "))
    }

    async fn issue_for_talos(
        &self,
        old: &[u8],
        valid_for: Span,
    ) -> Result<(ClientCertificate, ClientCertificate), StepError> {
        let was = Talosconfig::parse(old).map_err(failed)?.certificate;
        let roles = &was.organizations;
        let issued = self
            .talos
            .read(None, |node| async move {
                node.new_client_certificate(roles.clone(), valid_for.duration()).await
            })
            .await
            .map_err(failed)?;
        let is =
            ClientCertificate::parse(BASE64_STANDARD.encode(issued.crt), BASE64_STANDARD.encode(issued.key));
        Ok((was, is.ok_or_else(|| failed("Talos gave no certificate"))?))
    }

    async fn issue_for_kubernetes(
        &self,
        old: &[u8],
    ) -> Result<(ClientCertificate, ClientCertificate), StepError> {
        let fresh =
            self.talos.read(None, |node| async move { node.kubeconfig().await }).await.map_err(failed)?;
        let is =
            ClientCertificate::of_kubeconfig(&fresh).ok_or_else(|| failed("Talos gave no certificate"))?;
        let was = ClientCertificate::of_kubeconfig(old).filter(|was| was.organizations == is.organizations);
        let why = "Talos issues only an admin's certificate, and the kubeconfig holds something else";
        Ok((was.ok_or_else(|| refused(why))?, is))
    }
}

fn swap(file: &[u8], was: &ClientCertificate, is: &ClientCertificate) -> Option<Vec<u8>> {
    let text = String::from_utf8(file.to_owned()).ok()?;
    let swapped = was.texts.iter().zip(&is.texts).try_fold(text, |text, (old, new)| {
        (!old.trim().is_empty() && text.contains(old.trim())).then(|| text.replace(old.trim(), new))
    });
    swapped.map(String::into_bytes)
}
