//! metes as a kubectl plugin, and its shell completions.

use crate::support::*;

#[tokio::test]
async fn it_works_as_a_kubectl_plugin_and_completes() {
    let metes = metes().await;
    std::os::unix::fs::symlink(BINARY, metes.dir().join("kubectl-metes")).unwrap();
    let plugin = async |args: &[&str]| {
        String::from_utf8(metes.shell(&format!("kubectl metes {}", args.join(" "))).await.stdout).unwrap()
    };
    assert_eq!(plugin(&["status"]).await, metes.ok(&["status"]).await);
    assert_mentions(&plugin(&["assign", "--help"]).await, &["metes assign"]);
    assert_mentions(&plugin(&["plan", "--help"]).await, &["kubectl metes plan"]);

    let script = metes.ok(&["completions", "bash"]).await
        + "\nCOMP_WORDS=(metes unin); COMP_CWORD=1; _metes metes unin metes; echo \"${COMPREPLY[@]}\"";
    let file = metes.dir().join("completion.bash");
    std::fs::write(&file, script).unwrap();
    assert_eq!(std::process::Command::new("bash").arg(file).output().unwrap().stdout, b"uninstall\n");
}
