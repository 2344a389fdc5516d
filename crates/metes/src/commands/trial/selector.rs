//! Parses a label selector in kubectl's syntax.

use anyhow::{Result, bail};
use metes_api::{LabelSelector, Operator, Requirement};

fn requirement(term: &str) -> Result<Requirement> {
    let made = |key: &str, operator, values: &[&str]| Requirement {
        key: key.trim().into(),
        operator,
        values: values.iter().map(|value| value.trim().into()).collect(),
    };
    if let Some((head, values)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
        let values: Vec<_> = values.split(',').collect();
        return match head.split_whitespace().collect::<Vec<_>>()[..] {
            [key, "in"] => Ok(made(key, Operator::In, &values)),
            [key, "notin"] => Ok(made(key, Operator::NotIn, &values)),
            _ => bail!("{term:?} is neither KEY in (VALUES) nor KEY notin (VALUES)"),
        };
    }
    Ok(match (term.split_once("!="), term.split_once("==").or(term.split_once('=')), term.strip_prefix('!')) {
        (Some((key, value)), ..) => made(key, Operator::NotIn, &[value]),
        (_, Some((key, value)), _) => made(key, Operator::In, &[value]),
        (.., Some(key)) => made(key, Operator::DoesNotExist, &[]),
        _ if term.is_empty() || term.contains(['<', '>']) => {
            bail!("{term:?} is not a label requirement that a CloudClass supports")
        }
        _ => made(term, Operator::Exists, &[]),
    })
}

/// The API server validates the keys and values.
pub(super) fn parse(text: &str) -> Result<LabelSelector> {
    let mut in_set = false;
    let terms = text.split(|character| {
        in_set = character == '(' || (in_set && character != ')');
        character == ',' && !in_set
    });
    let match_expressions = terms.map(|term| requirement(term.trim())).collect::<Result<_>>()?;
    Ok(LabelSelector { match_expressions, ..Default::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_every_form_that_kubectl_does() {
        let parsed = parse("a=1, b==2,c != 3,d in (4, 5),e notin (6),f,!g,h=").unwrap().match_expressions;
        let shown: Vec<_> =
            parsed.iter().map(|it| format!("{} {:?} {}", it.key, it.operator, it.values.join("|"))).collect();
        assert_eq!(
            shown,
            ["a In 1", "b In 2", "c NotIn 3", "d In 4|5", "e NotIn 6", "f Exists ", "g DoesNotExist ", "h In "]
        );
        for bad in ["", "a,,b", "a of (1)", "a>1"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
