//! A complete CCM for the test cloud in `interop/cmd/cloud`, whose API takes JSON requests at `/api/OPERATION`.

use std::{process::ExitCode, sync::Arc};

use http_body_util::BodyExt;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use metes_ccm::*;
use serde_json::{Value, json};

#[derive(Clone)]
struct Cloud {
    endpoint: String,
    http: Client<HttpConnector, String>,
}

impl Cloud {
    async fn call(&self, operation: &str, request: Value) -> Result<Value> {
        let request = http::Request::post(format!("{}/api/{operation}", self.endpoint)).body(request.to_string())?;
        let (head, body) = self.http.request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        if !head.status.is_success() {
            return Err(Error::new(format!("{operation}: {}", String::from_utf8_lossy(&body).trim())));
        }
        Ok(serde_json::from_slice(&body)?)
    }
}

fn text(value: &Value) -> Result<String> {
    value.as_str().map(String::from).ok_or_else(|| Error::new(format!("the cloud sent {value} in place of a string")))
}

fn reference(node: &Node) -> Value {
    json!({"name": node.name, "providerID": node.provider_id, "hasAddress": !node.addresses.is_empty()})
}

#[async_trait]
impl Instances for Cloud {
    async fn describe(&self, node: &Node) -> Result<Option<Machine>> {
        let found = self.call("InstanceMetadata", reference(node)).await?;
        if found.is_null() {
            return Ok(None);
        }
        let mut machine = Machine::new(text(&found["providerID"])?);
        machine.instance_type = Some(text(&found["instanceType"])?);
        machine.region = Some(text(&found["region"])?);
        machine.zone = Some(text(&found["zone"])?);
        machine.addresses.push(Address::new(AddressType::InternalIP, text(&found["address"])?));
        Ok(Some(machine))
    }

    async fn existence(&self, node: &Node) -> Result<Existence> {
        let is_ours = node.provider_id.as_ref().is_some_and(|id| id.starts_with("alpha://"));
        Ok(match self.call("InstanceExists", reference(node)).await? {
            // "Not found" means "gone" only for a providerID that this cloud issued.
            Value::Null if is_ours => Existence::Gone,
            Value::Null => Existence::NotMine,
            found if found["stopped"] == true => Existence::Stopped,
            _ => Existence::Running,
        })
    }
}

fn balancer(service: &Service, backends: &[Arc<Node>]) -> Value {
    let meta = &service.metadata;
    let label = [&meta.namespace, &meta.name].map(|part| part.as_deref().unwrap_or_default()).join("/");
    json!({"name": meta.uid, "service": label, "nodes": backends.iter().map(|node| reference(node)).collect::<Value>()})
}

#[async_trait]
impl LoadBalancers for Cloud {
    async fn ensure(&self, service: &Service, backends: &[Arc<Node>]) -> Result<Balancer> {
        let made = self.call("EnsureLoadBalancer", balancer(service, backends)).await?;
        Ok(Balancer::at([text(&made["address"])?.parse()?]))
    }

    async fn delete(&self, service: &Service) -> Result<()> {
        self.call("EnsureLoadBalancerDeleted", balancer(service, &[])).await.map(drop)
    }
}

#[async_trait]
impl Routes for Cloud {
    async fn list(&self) -> Result<Vec<Route>> {
        let table: Vec<Value> = serde_json::from_value(self.call("ListRoutes", Value::Null).await?)?;
        table.iter().map(|route| Ok(Route::new(text(&route["cidr"])?.parse()?, text(&route["node"]).ok()))).collect()
    }

    async fn create(&self, destination: IpNet, node: &Node) -> Result<()> {
        self.call("CreateRoute", json!({"cidr": destination.to_string(), "node": node.name})).await.map(drop)
    }

    async fn delete(&self, route: &Route) -> Result<()> {
        self.call("DeleteRoute", json!({"cidr": route.destination.to_string()})).await.map(drop)
    }
}

fn main() -> ExitCode {
    metes_ccm::main("alpha", async |cluster| {
        let path = cluster.cloud_config().ok_or_else(|| Error::new("--cloud-config is required"))?;
        let config: Value = serde_json::from_slice(&std::fs::read(path)?)?;
        let http = Client::builder(hyper_util::rt::TokioExecutor::new()).build_http();
        let cloud = Cloud { endpoint: text(&config["endpoint"])?, http };
        Ok(Provider::new().instances(cloud.clone()).load_balancers(cloud.clone()).routes(cloud))
    })
}
