//! A CCM's command line, read and edited as Go's pflag would read it.

use std::ops::Range;

use metes_policy::controllers::{LeaderLease, ROUTE, is_chosen};

/// The flags for the namespace and the name of the leader election's Lease.
pub(super) const LEASE_FLAGS: [&str; 2] = ["leader-elect-resource-namespace", "leader-elect-resource-name"];

/// The boolean flags that metes reads. These never take the next argument as their value.
const BOOLEAN: [&str; 6] = [
    "allocate-node-cidrs",
    "configure-cloud-routes",
    "help",
    "hybrid-cloud",
    "leader-elect",
    "use-service-account-credentials",
];

/// A program and its arguments. The program can be a wrapper, as in `tini -- ccm …` or `sh -c SCRIPT NAME …`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CommandLine(pub(crate) Vec<String>);

impl CommandLine {
    /// A command line from the user. `sh -c SCRIPT` consumes the next word as `$0`, so this inserts a placeholder if
    /// that word is missing or is a flag.
    pub(crate) fn given(words: Vec<String>) -> Self {
        let mut line = Self(words);
        if let Some(script) = line.script_index()
            && line.0.get(script + 1).is_none_or(|word| word.starts_with('-') && word != "--")
        {
            line.0.insert(script + 1, "ccm".into());
        }
        line
    }

    /// The flags in a text, such as a shell script. Quotes are dropped, and a quoted value is cut at its first space.
    pub(crate) fn of_text(text: &str) -> Self {
        let words = text.split(|it: char| it.is_whitespace() || it == ';').map(|it| it.replace(['"', '\'', '\\'], ""));
        let flags =
            words.filter(|word| !["", "--"].contains(&word.as_str())).skip_while(|word| !word.starts_with("--"));
        Self(std::iter::once(String::new()).chain(flags).collect())
    }

    fn script_index(&self) -> Option<usize> {
        let is_shell =
            |word: &str| ["sh", "bash", "ash", "dash", "zsh"].contains(&word.rsplit('/').next().unwrap_or(word));
        let mut after = self.0.iter().enumerate().skip_while(|(_, word)| !is_shell(word));
        after.find(|(_, word)| word.starts_with('-') && !word.starts_with("--") && word.contains('c'))?;
        after.find(|(_, word)| !word.starts_with('-')).map(|(index, _)| index)
    }

    /// The script, if this is a shell that is given one with `-c`.
    pub(crate) fn shell_script(&self) -> Option<&str> {
        self.script_index().map(|index| self.0[index].as_str())
    }

    /// The positions of the CCM's own flags: after its program name, and up to a `--` or the end.
    fn flags(&self) -> Range<usize> {
        // A CCM takes no positional arguments, so a `--` that is followed by a non-flag belongs to a wrapper.
        let wrapped = self.0.windows(2).rposition(|pair| pair[0] == "--" && !pair[1].starts_with('-'));
        let start = wrapped.max(self.script_index()).map_or(1, |before_name| before_name + 2).min(self.0.len());
        let length = self.0[start..].iter().take_while(|word| *word != "--").count();
        start..start + length
    }

    /// The wrapper's part of the line, without the CCM's name and flags.
    pub(crate) fn wrapper(&self) -> Self {
        Self(self.0[..self.flags().start.saturating_sub(1)].to_vec())
    }

    /// Each occurrence of the flag: the positions of its arguments, and its value.
    fn occurrences(&self, flag: &str) -> Vec<(Range<usize>, &str)> {
        let arguments = self.flags().map(|index| (index, &self.0[index]));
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
        let mut occurrences: Vec<_> = found.collect();
        // In `--flag --flag`, the second is the first's value.
        occurrences.dedup_by(|later, earlier| later.0.start < earlier.0.end);
        occurrences
    }

    /// The flag's value. The last occurrence wins.
    pub(crate) fn get(&self, flag: &str) -> Option<&str> {
        self.occurrences(flag).pop().map(|(_, value)| value)
    }

    /// All items of a comma-separated flag that can be repeated.
    pub(crate) fn list(&self, flag: &str) -> Vec<String> {
        self.occurrences(flag).into_iter().flat_map(|(_, value)| value.split(',')).map(Into::into).collect()
    }

    /// Whether a boolean flag is given as false, in any of Go's spellings.
    pub(crate) fn is_off(&self, flag: &str) -> bool {
        self.get(flag).is_some_and(metes_policy::is_false)
    }

    pub(crate) fn is_on(&self, flag: &str) -> bool {
        self.get(flag).is_some() && !self.is_off(flag)
    }

    /// The file name of the CCM's program, or of its wrapper.
    pub(crate) fn program(&self) -> Option<&str> {
        self.0.iter().find(|word| !word.is_empty()).filter(|word| !word.starts_with('-'))?.rsplit('/').next()
    }

    /// The `--cloud-provider`, if it names a vendor.
    pub(crate) fn provider(&self) -> Option<&str> {
        self.get("cloud-provider").filter(|name| !name.is_empty() && *name != "external")
    }

    /// The CIDR in which the CCM manages routes. A CCM that supports routes exits if `--cluster-cidr` is missing, so a
    /// running CCM without that flag manages none.
    pub(crate) fn route_range(&self) -> Option<&str> {
        let is_on = !self.is_off("configure-cloud-routes") && is_chosen(&self.list("controllers"), &ROUTE);
        self.get("cluster-cidr").filter(|range| !range.is_empty() && is_on)
    }

    /// The Lease of the CCM's leader election, unless that is off.
    pub(crate) fn lease(&self) -> Option<LeaderLease> {
        let class = self.get("class").and_then(|name| name.parse().ok());
        let hybrid_provider =
            self.is_on("hybrid-cloud").then(|| self.provider().or(self.program()).unwrap_or_default());
        let given = LEASE_FLAGS.map(|flag| self.get(flag));
        (!self.is_off("leader-elect")).then(|| LeaderLease::chosen(given, class.as_ref(), hybrid_provider))
    }

    /// Removes every occurrence of the flag. If there is a value, adds the flag after the CCM's other flags.
    pub(crate) fn set(&mut self, flag: &str, value: Option<&str>) {
        let spans: Vec<_> = self.occurrences(flag).into_iter().map(|(span, _)| span).collect();
        for span in spans.into_iter().rev() {
            self.0.drain(span);
        }
        if let Some(value) = value {
            self.0.insert(self.flags().end, format!("--{flag}={value}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(text: &str) -> CommandLine {
        CommandLine::given(text.split(' ').map(Into::into).collect())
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
            ("tini -- ccm --kubeconfig=a", format!("tini -- ccm {tail}")),
            ("a --master=x -- b -- ccm", format!("a --master=x -- b -- ccm {tail}")),
            ("sh -c SCRIPT", format!("sh -c SCRIPT ccm {tail}")),
            ("/bin/bash -ec SCRIPT --v=2", format!("/bin/bash -ec SCRIPT ccm --v=2 {tail}")),
            ("sh -c SCRIPT -- --master=b", format!("sh -c SCRIPT -- {tail}")),
            ("tini -- sh -c SCRIPT name", format!("tini -- sh -c SCRIPT name {tail}")),
        ] {
            let mut command = line(given);
            command.set("master", None);
            command.set("kubeconfig", Some("K"));
            command.set("configure-cloud-routes", Some("false"));
            assert_eq!(command, line(&expected), "{given}");
        }
    }

    #[test]
    fn a_boolean_flag_takes_no_separate_value() {
        assert!(line("ccm --leader-elect=true --leader_elect=0").is_off("leader-elect"));
        assert!(!line("ccm --leader-elect false").is_off("leader-elect"));
    }
}
