//! The Kubernetes binaries: the user's own, conda-forge's, or built from their Go modules.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::{conda, install, search};
use crate::watchdog::Scratch;

const VERSION: &str = "1.34.3";

pub(super) fn resolve(name: &str) -> Result<PathBuf> {
    let chosen = env::var("METES_TEST_KUBERNETES").ok().filter(|version| !version.is_empty());
    let from_source = env::var_os("METES_TEST_FROM_SOURCE").is_some();
    // A kubectl that comes without an API server is unlikely to match the version of ours.
    if chosen.is_none()
        && !from_source
        && search("kube-apiserver").next().is_some()
        && let Some(found) = search(name).next()
    {
        return Ok(found);
    }
    let version = chosen.as_deref().unwrap_or(VERSION).trim_start_matches('v');
    install(name, version, from_source).with_context(|| {
        format!("cannot get {name} {version}; install micromamba, conda or Go, or put it on the PATH or in KUBEBUILDER_ASSETS")
    })
}

fn install(name: &str, version: &str, from_source: bool) -> Result<PathBuf> {
    let prefix = install::root().join(format!("kubernetes-{version}"));
    let packaged = prefix.join("bin").join(name);
    let built = install::root().join(format!("kubernetes-{version}-source")).join(name);
    let is_packaged = || !from_source && prefix.join(".installed").exists();
    // A build from source holds the lock for many minutes.
    let _lock = (!is_packaged()).then(|| install::lock(&format!("kubernetes-{version}"))).transpose()?;

    if is_packaged() {
        return Ok(packaged);
    }
    if built.exists() {
        return Ok(built);
    }
    if !from_source && let Some(conda) = conda::client() {
        match from_conda_forge(&conda, version, &prefix) {
            Ok(()) => return Ok(packaged),
            // conda-forge lacks some versions and platforms.
            Err(error) => install::progress(&format!("{error:#}")),
        }
    }
    from_go_modules(name, version, &built)?;
    Ok(built)
}

fn from_conda_forge(conda: &Path, version: &str, prefix: &Path) -> Result<()> {
    install::progress(&format!("installing Kubernetes {version} from conda-forge, once"));
    conda::create(conda, prefix, &[format!("kubernetes-server={version}"), format!("kubernetes-client={version}")])
}

fn from_go_modules(name: &str, version: &str, output: &Path) -> Result<()> {
    let (minor, patch) = version
        .strip_prefix("1.")
        .and_then(|rest| rest.split_once('.'))
        .with_context(|| format!("{version:?} is not a full version such as {VERSION}"))?;
    install::progress(&format!("building {name} {version}, once; this can take a quarter of an hour"));

    // Kubernetes takes its staging modules from directories that its module leaves out. They are published as v0.
    let mut directives = format!("require k8s.io/kubernetes v{version}\n");
    for line in go_mod(version)?.lines().filter(|line| line.contains("=> ./staging/")) {
        let module = line.split_whitespace().find(|word| *word != "replace").unwrap();
        directives += &format!("replace {module} => {module} v0.{minor}.{patch}\n");
    }
    // Feature gates and served APIs follow the version that is stamped in.
    let stamps = [("gitVersion", &*format!("v{version}")), ("gitMajor", "1"), ("gitMinor", minor)]
        .map(|(variable, value)| format!("-X k8s.io/component-base/version.{variable}={value}"));
    install::go_build(&directives, &[&format!("k8s.io/kubernetes/cmd/{name}")], &stamps.join(" "), output)
}

fn go_mod(version: &str) -> Result<String> {
    let outside_any_module = Scratch::new();
    let listed = install::go(outside_any_module.path())?
        .args(["list", "-m", "-f", "{{.GoMod}}", &format!("k8s.io/kubernetes@v{version}")])
        .output()?;
    ensure!(listed.status.success(), "{}", String::from_utf8_lossy(&listed.stderr));
    Ok(fs::read_to_string(String::from_utf8(listed.stdout)?.trim())?)
}
