//! The programs and images that every site needs, in a folder that a Node's unprivileged users can read.

use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use tokio::sync::OnceCell;

use crate::binaries::{Binary, install};
use crate::watchdog::{Group, Scratch};

/// The image of metes, as `.ci/image` builds it from this checkout. Every Node of a site has it.
pub const METES_IMAGE: &str = "localhost/metes:test";
/// The image of the stock CCM. Every Node of a site has it.
pub const CCM_IMAGE: &str = "localhost/ccm:test";
pub(super) const PAUSE_IMAGE: &str = "localhost/pause:test";
/// The image of `interop/cmd/web`.
pub const WEB_IMAGE: &str = "localhost/web:test";

pub(super) struct Kit(Scratch);

/// Runs `command` to its end, and returns its output. Panics if it fails.
pub(super) async fn succeed(command: &mut Command) -> String {
    let (shown, group) = (format!("{command:?}"), Group::new());
    let mut command = tokio::process::Command::from(std::mem::replace(command, Command::new("")));
    let output = command.process_group(group.id()).output().await;
    let output = output.unwrap_or_else(|error| panic!("cannot run {shown}: {error}"));
    assert!(output.status.success(), "{shown} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub(super) fn public_scratch() -> Scratch {
    let scratch = Scratch::new();
    fs::set_permissions(scratch.path(), Permissions::from_mode(0o755)).unwrap();
    scratch
}

impl Kit {
    pub(super) async fn get() -> &'static Self {
        static KIT: OnceCell<Kit> = OnceCell::const_new();
        assert!(
            rustix::process::geteuid().is_root(),
            "real kubelets need root to map user IDs: run this command as root, or with `sudo -E env \"PATH=$PATH\"`"
        );
        KIT.get_or_init(Self::assemble).await
    }

    async fn assemble() -> Self {
        // Nothing can be downloaded from inside a site's network.
        for binary in [
            Binary::Etcd,
            Binary::ApiServer,
            Binary::ControllerManager,
            Binary::Scheduler,
            Binary::Kubectl,
            Binary::Cloud,
            Binary::Helm,
            Binary::Openssl,
        ] {
            binary.path().await;
        }
        let kit = Self(public_scratch());
        succeed(Command::new("cp").arg("-RT").arg(Binary::ContainerTools.path().await).arg(kit.path())).await;
        for binary in [Binary::Kubelet, Binary::KubeProxy] {
            succeed(Command::new("cp").arg(binary.path().await).arg(kit.path().join("usr/bin"))).await;
        }
        kit.wrap_buildah();
        kit.build_image(PAUSE_IMAGE, &kit.path().join("usr/bin/catatonit"), &["-P"]).await;
        kit.build_image(CCM_IMAGE, &Binary::Ccm.path().await, &[]).await;
        kit.build_image(WEB_IMAGE, &Binary::Web.path().await, &[]).await;
        match env::var_os("METES_TEST_IMAGE") {
            Some(archive) => drop(fs::copy(archive, kit.archive(METES_IMAGE)).expect("cannot read METES_TEST_IMAGE")),
            None => kit.build_metes_image(),
        }
        succeed(Command::new("chmod").args(["-R", "a+rX"]).arg(kit.path())).await;
        kit
    }

    fn build_metes_image(&self) {
        install::progress("building the static binary and its image with .ci/image; this can take several minutes");
        let _lock = install::lock("image").unwrap();
        let mut script = self.command(install::workspace().join(".ci/image").to_str().unwrap());
        // Build scripts watch the variables that Cargo gives a test, and would run again for each change.
        for (name, _) in
            env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            script.env_remove(name);
        }
        install::run(script.arg(METES_IMAGE)).unwrap();
        fs::copy(install::workspace().join("dist/metes-image.tar"), self.archive(METES_IMAGE)).unwrap();
    }

    fn wrap_buildah(&self) {
        for folder in ["wrappers", "etc/home/.config/containers"] {
            fs::create_dir_all(self.path().join(folder)).unwrap();
        }
        // The images are unsigned, and come from this test.
        self.0.write("etc/home/.config/containers/policy.json", r#"{"default": [{"type": "insecureAcceptAnything"}]}"#);
        let wrapper = self.0.write("wrappers/buildah", include_str!("buildah.sh"));
        fs::set_permissions(wrapper, Permissions::from_mode(0o755)).unwrap();
    }

    /// Builds an image that runs one static program with these arguments.
    pub(super) async fn build_image(&self, name: &str, program: &Path, args: &[&str]) {
        let context = Scratch::new();
        fs::copy(program, context.path().join("program")).unwrap();
        let command = json!([&["/program"], args].concat());
        context.write("Dockerfile", format!("FROM scratch\nCOPY program /program\nUSER 65532\nENTRYPOINT {command}\n"));
        let target = format!("--tag=docker-archive:{}:{name}", self.archive(name).display());
        succeed(self.command("buildah").args(["build", &target]).arg(context.path())).await;
    }

    pub(super) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(super) fn archive(&self, image: &str) -> PathBuf {
        self.path().join(image.replace(['/', ':'], "-")).with_added_extension("tar")
    }

    /// A command that finds the kit's programs and libraries before the machine's own.
    pub(super) fn command(&self, program: &str) -> Command {
        let own = ["wrappers", "usr/bin", "usr/sbin", "bin", "sbin"].map(|folder| self.path().join(folder));
        let inherited = env::var_os("PATH").unwrap_or_default();
        let mut command = Command::new(program);
        command.env("PATH", env::join_paths(own.into_iter().chain(env::split_paths(&inherited))).unwrap());
        let libraries = ["usr/lib", "lib"].map(|it| self.path().join(format!("{it}/{}-linux-gnu", env::consts::ARCH)));
        command.env("LD_LIBRARY_PATH", env::join_paths(libraries).unwrap());
        command
    }
}
