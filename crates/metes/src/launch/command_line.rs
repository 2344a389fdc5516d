//! A CCM's command line, read and edited as Go's pflag would read it.

use std::ops::Range;

/// The flags that are named here and take no separate value.
const BOOLEAN: [&str; 6] = [
    "allocate-node-cidrs",
    "configure-cloud-routes",
    "help",
    "hybrid-cloud",
    "leader-elect",
    "use-service-account-credentials",
];

/// A program and its arguments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CommandLine(pub(crate) Vec<String>);

impl CommandLine {
    /// Where flags end: at `--`, or with the arguments.
    fn end(&self) -> usize {
        self.0.iter().position(|argument| argument == "--").unwrap_or(self.0.len())
    }

    /// Each use of the flag: the arguments that it spans, and its value.
    fn uses(&self, flag: &str) -> Vec<(Range<usize>, &str)> {
        let arguments = self.0.iter().enumerate().take(self.end()).skip(1);
        let found = arguments.filter_map(|(index, argument)| {
            let text = argument.strip_prefix("--")?;
            let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
            // Kubernetes' commands take `_` for `-`.
            (name.replace('_', "-") == flag).then(|| match (value, self.0.get(index + 1)) {
                (Some(value), _) => (index..index + 1, value),
                (None, _) if BOOLEAN.contains(&flag) => (index..index + 1, "true"),
                (None, Some(next)) => (index..index + 2, next.as_str()),
                (None, None) => (index..index + 1, ""),
            })
        });
        let mut uses: Vec<_> = found.collect();
        // In `--flag --flag`, the second is the first's value.
        uses.dedup_by(|later, earlier| later.0.start < earlier.0.end);
        uses
    }

    /// The value that counts: the last.
    pub(crate) fn get(&self, flag: &str) -> Option<&str> {
        self.uses(flag).pop().map(|(_, value)| value)
    }

    /// The script, if this is a shell that is given one with `-c`.
    pub(crate) fn shell_script(&self) -> Option<&str> {
        let is_shell = |word: &&String| {
            ["sh", "bash", "ash", "dash", "zsh"].contains(&word.rsplit('/').next().unwrap_or_default())
        };
        let mut after = self.0.iter().skip_while(|word| !is_shell(word));
        after.find(|word| word.starts_with('-') && !word.starts_with("--") && word.contains('c'))?;
        after.next().map(String::as_str)
    }

    /// The words of a flag that takes a list, and can be repeated.
    pub(crate) fn list(&self, flag: &str) -> Vec<String> {
        self.uses(flag).into_iter().flat_map(|(_, value)| value.split(',')).map(Into::into).collect()
    }

    /// Whether a boolean flag is given as false, in any of Go's spellings.
    pub(crate) fn is_off(&self, flag: &str) -> bool {
        self.get(flag).is_some_and(metes_policy::is_false)
    }

    pub(crate) fn remove(&mut self, flag: &str) {
        let spans: Vec<_> = self.uses(flag).into_iter().map(|(span, _)| span).collect();
        for span in spans.into_iter().rev() {
            self.0.drain(span);
        }
    }

    /// Gives the flag this value, and says so if the user gave another.
    pub(crate) fn set(&mut self, flag: &str, value: &str, why: &str) {
        if let Some(given) = self.get(flag).filter(|given| *given != value) {
            tracing::info!("using --{flag}={value} in place of {given:?}: {why}");
        }
        self.remove(flag);
        self.0.insert(self.end(), format!("--{flag}={value}"));
    }

    /// Sends every client of the CCM to the gateway.
    pub(crate) fn point_at(&mut self, kubeconfig: &str) {
        self.remove("master");
        self.set("kubeconfig", kubeconfig, "the CCM must go through its gateway");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(text: &str) -> CommandLine {
        CommandLine(text.split(' ').map(Into::into).collect())
    }

    #[test]
    fn every_spelling_of_a_flag_is_replaced_and_the_rest_stays() {
        let tail = "--kubeconfig=K --configure-cloud-routes=false";
        for (given, expected) in [
            ("ccm --v 2 --cluster-name=x", format!("ccm --v 2 --cluster-name=x {tail}")),
            ("ccm --kubeconfig a --master=b --v=2 --kubeconfig=c", format!("ccm --v=2 {tail}")),
            ("ccm --configure_cloud_routes --v=2", format!("ccm --v=2 {tail}")),
            ("ccm --kubeconfig --kubeconfig", format!("ccm {tail}")),
            ("ccm --authentication-kubeconfig=a", format!("ccm --authentication-kubeconfig=a {tail}")),
            ("ccm --controllers=*,-route", format!("ccm --controllers=*,-route {tail}")),
            ("ccm --v=2 -- --kubeconfig=a", format!("ccm --v=2 {tail} -- --kubeconfig=a")),
        ] {
            let mut command = line(given);
            command.point_at("K");
            command.set("configure-cloud-routes", "false", "");
            assert_eq!(command, line(&expected), "{given}");
        }
    }

    #[test]
    fn a_boolean_flag_takes_no_separate_value() {
        assert!(line("ccm --leader-elect=true --leader_elect=0").is_off("leader-elect"));
        assert!(!line("ccm --leader-elect false").is_off("leader-elect"));
    }
}
