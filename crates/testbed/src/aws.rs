//! One account of a pretend AWS, and the unmodified AWS CCM that manages it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;

use crate::binaries::Binary;
use crate::{Cluster, Port, Process, wait};

const REGION: &str = "us-east-1";
const CLUSTER_ID: &str = "testbed";

/// An EC2 instance, of type `t3.micro`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    /// `i-…`.
    pub id: String,
    /// Its private DNS name, by which the CCM finds it for a Node that has no providerID.
    pub name: String,
    /// `aws:///<zone>/<id>`, which does not name the account.
    pub provider_id: String,
    /// Its private IP address, which no machine of another account has.
    pub address: String,
}

/// A Network Load Balancer, for a Service with the annotation `service.beta.kubernetes.io/aws-load-balancer-type: nlb`.
///
/// Do not leave that out: moto describes a new classic load balancer without a health check, and the CCM then panics.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nlb {
    /// Its Service, as `namespace/name`.
    pub service: String,
    /// Its DNS name.
    pub hostname: String,
    /// The IDs of its targets.
    pub instances: BTreeSet<String>,
}

/// A moto server with a VPC and one public subnet. Each account needs its own server, since the CCM takes any instance
/// that it can find by ID for its own, whatever its tags.
pub struct Aws {
    account: String,
    zone: String,
    subnet: String,
    ccm: PathBuf,
    config: PathBuf,
    dir: PathBuf,
    moto: Moto,
}

impl Aws {
    /// Starts an account without instances, in a zone of `us-east-1` such as `us-east-1a`.
    pub async fn start(cluster: &Cluster, account: &str, zone: &str) -> Self {
        let ccm = Binary::AwsCcm.path().await;
        let index = cluster.next_cloud_index();
        let moto = Moto::start(account, cluster.dir()).await;

        // The interop clouds take their addresses from 10.0.0.0/10.
        let cidr = format!("CidrBlock=10.{}.0.0/16", 128 + index);
        let vpc = moto.create("CreateVpc", &cidr, "vpcId").await;
        let subnet = format!("VpcId={vpc}&{cidr}&AvailabilityZone={zone}&{}", cluster_tag("subnet"));
        let subnet = moto.create("CreateSubnet", &subnet, "subnetId").await;

        // The CCM puts a public load balancer only in a subnet that has a route to an internet gateway.
        let gateway = moto.create("CreateInternetGateway", "", "internetGatewayId").await;
        moto.ec2("AttachInternetGateway", &format!("VpcId={vpc}&InternetGatewayId={gateway}")).await;
        let table = moto.create("CreateRouteTable", &format!("VpcId={vpc}"), "routeTableId").await;
        moto.ec2("AssociateRouteTable", &format!("RouteTableId={table}&SubnetId={subnet}")).await;
        let route = format!("RouteTableId={table}&DestinationCidrBlock=0.0.0.0/0&GatewayId={gateway}");
        moto.ec2("CreateRoute", &route).await;

        // With any of these missing, the CCM would want to learn it from the metadata service.
        let settings =
            format!("Region = {REGION}\nVPC = {vpc}\nSubnetID = {subnet}\nKubernetesClusterID = {CLUSTER_ID}");
        let config = cluster.dir().join(format!("aws-{index}.conf"));
        std::fs::write(&config, format!("[Global]\n{settings}\n")).expect("cannot write the cloud config");
        Self { account: account.into(), zone: zone.into(), subnet, ccm, config, dir: cluster.dir().into(), moto }
    }

    /// The zone of all its instances.
    pub fn zone(&self) -> &str {
        &self.zone
    }

    /// The command line of this account's CCM, with a short period. It says nothing of a kubeconfig, leader election
    /// or the secure port. It begins with `env -i`, so that no setting of the user's can lead the CCM to the real AWS.
    pub fn ccm_command(&self) -> Vec<String> {
        let mut command = vec!["env".into(), "-i".into()];
        command.extend(sdk_environment(&self.moto.endpoint).map(|(name, value)| format!("{name}={value}")));
        command.extend([
            self.ccm.display().to_string(),
            "--cloud-provider=aws".into(),
            format!("--cloud-config={}", self.config.display()),
            "--configure-cloud-routes=false".into(),
            "--node-monitor-period=200ms".into(),
            "--bind-address=127.0.0.1".into(),
        ]);
        command
    }

    /// Runs the CCM without metes, leader election or a secure port.
    pub fn run_ccm(&self, kubeconfig: &Path) -> Process {
        let words = self.ccm_command();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).arg("--kubeconfig").arg(kubeconfig).args(["--leader-elect=false", "--secure-port=0"]);
        Process::spawn(&format!("ccm-{}", self.account), command, &self.dir)
    }

    /// Adds a running instance, tagged as the cluster's.
    pub async fn run_instance(&self) -> Instance {
        let wanted = format!(
            "MinCount=1&MaxCount=1&InstanceType=t3.micro&ImageId=ami-12c6146b&SubnetId={}&{}",
            self.subnet,
            cluster_tag("instance")
        );
        let reply = self.moto.ec2("RunInstances", &wanted).await;
        let [id, name, address] = ["instanceId", "privateDnsName", "privateIpAddress"].map(|tag| first(&reply, tag));
        Instance { provider_id: format!("aws:///{}/{id}", self.zone), id, name, address }
    }

    /// Shuts an instance down; it still exists.
    pub async fn stop_instance(&self, instance: &Instance) {
        self.moto.ec2("StopInstances", &format!("InstanceId.1={}", instance.id)).await;
    }

    /// Terminates an instance.
    pub async fn terminate_instance(&self, instance: &Instance) {
        self.moto.ec2("TerminateInstances", &format!("InstanceId.1={}", instance.id)).await;
    }

    /// The Network Load Balancers that exist, by Service.
    pub async fn load_balancers(&self) -> Vec<Nlb> {
        let mut balancers = Vec::new();
        for arn in texts(&self.moto.elb("DescribeLoadBalancers", "").await.unwrap(), "LoadBalancerArn") {
            match self.load_balancer(&arn).await {
                // The CCM is deleting it.
                Err(error) if error.contains("NotFound") => {}
                balancer => balancers.push(balancer.unwrap()),
            }
        }
        balancers.sort_by(|a, b| a.service.cmp(&b.service));
        balancers
    }

    async fn load_balancer(&self, arn: &str) -> Result<Nlb, String> {
        let description = self.moto.elb("DescribeLoadBalancers", &format!("LoadBalancerArns.member.1={arn}")).await?;
        let tags = self.moto.elb("DescribeTags", &format!("ResourceArns.member.1={arn}")).await?;
        let tag = tags.split("<member>").find(|tag| tag.contains("<Key>kubernetes.io/service-name</Key>"));

        let mut instances = BTreeSet::new();
        let listeners = self.moto.elb("DescribeListeners", &format!("LoadBalancerArn={arn}")).await?;
        for group in texts(&listeners, "TargetGroupArn") {
            let targets = self.moto.elb("DescribeTargetHealth", &format!("TargetGroupArn={group}")).await?;
            instances.extend(texts(&targets, "Id"));
        }
        let service = tag.map(|tag| first(tag, "Value")).unwrap_or_default();
        Ok(Nlb { service, hostname: first(&description, "DNSName"), instances })
    }
}

/// A moto server, and a client for AWS's query protocol.
struct Moto {
    endpoint: String,
    http: Client<HttpConnector, Full<Bytes>>,
    _server: Process,
    _port: Port,
}

impl Moto {
    async fn start(account: &str, log_dir: &Path) -> Self {
        let mut command = Command::new(Binary::Moto.path().await);
        let port = Port::reserve();
        let endpoint = format!("http://127.0.0.1:{}", port.number());
        // moto has an AWS SDK inside it, too.
        command.args(["--host", "127.0.0.1", "--port", &port.number().to_string()]).envs(sdk_environment(&endpoint));
        let server = Process::spawn(&format!("moto-{account}"), command, log_dir);
        wait::for_("moto to listen", async || {
            server.assert_running();
            server.log().contains("Running on")
        })
        .await;
        Self { endpoint, http: Client::builder(TokioExecutor::new()).build_http(), _server: server, _port: port }
    }

    async fn create(&self, action: &str, parameters: &str, id_tag: &str) -> String {
        first(&self.ec2(action, parameters).await, id_tag)
    }

    async fn ec2(&self, action: &str, parameters: &str) -> String {
        self.ask("ec2", format!("Action={action}&Version=2016-11-15&{parameters}")).await.unwrap()
    }

    async fn elb(&self, action: &str, parameters: &str) -> Result<String, String> {
        self.ask("elasticloadbalancing", format!("Action={action}&Version=2015-12-01&{parameters}")).await
    }

    async fn ask(&self, service: &str, form: String) -> Result<String, String> {
        // moto reads the region and the service from the signature, and does not check it.
        let signature = format!("AWS4-HMAC-SHA256 Credential=testbed/20260101/{REGION}/{service}/aws4_request");
        let request = http::Request::post(&self.endpoint)
            .header("authorization", signature)
            .header("content-type", "application/x-www-form-urlencoded");
        let response = self.http.request(request.body(form.clone().into()).unwrap()).await;
        let (head, body) = response.unwrap_or_else(|error| panic!("moto: {form}: {error}")).into_parts();
        let body = String::from_utf8_lossy(&body.collect().await.unwrap().to_bytes()).into_owned();
        if head.status.is_success() { Ok(body) } else { Err(format!("moto: {form}: {}: {body}", head.status)) }
    }
}

/// Keeps an AWS SDK to `endpoint`, and away from the metadata service and the user's credentials.
fn sdk_environment(endpoint: &str) -> [(&'static str, &str); 8] {
    [
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_REGION", REGION),
        ("AWS_DEFAULT_REGION", REGION),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_ACCESS_KEY_ID", "testbed"),
        ("AWS_SECRET_ACCESS_KEY", "testbed"),
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
    ]
}

fn cluster_tag(resource: &str) -> String {
    format!(
        "TagSpecification.1.ResourceType={resource}&TagSpecification.1.Tag.1.Key=kubernetes.io/cluster/{CLUSTER_ID}\
         &TagSpecification.1.Tag.1.Value=owned"
    )
}

/// The text of each element of that name. IDs, names and addresses need no more of an XML parser.
fn texts(xml: &str, tag: &str) -> impl Iterator<Item = String> {
    let opening = format!("{tag}>");
    xml.split('<').filter_map(move |piece| piece.strip_prefix(&opening).map(str::to_owned))
}

fn first(xml: &str, tag: &str) -> String {
    texts(xml, tag).next().unwrap_or_else(|| panic!("moto's reply has no {tag}: {xml}"))
}
