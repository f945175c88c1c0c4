//! The many spellings of a model's id.

use crate::Label;

/// A model's plain name, and whether its id routes to a regional endpoint.
///
/// An id that is not Claude's, such as a deployment's name, stays as it is, so that an alias can name it.
pub(super) fn plain(id: &str) -> (Label, bool) {
    let id = id.split('[').next().unwrap_or(id).trim();
    let lower = id.rsplit('/').next().unwrap_or(id).to_ascii_lowercase();
    let (region, name) = match lower.split_once("anthropic.") {
        Some((region, name)) => (region.trim_end_matches('.'), name),
        None => ("", lower.as_str()),
    };
    if !name.starts_with("claude-") {
        return (Label::new(id), false);
    }
    let name = name.split(['@', ':']).next().unwrap_or(name).replace('.', "-");
    let mut name = name.as_str();
    while let Some((rest, _)) = name.rsplit_once('-').filter(|(_, last)| is_suffix(last)) {
        name = rest;
    }
    (Label::new(name), !matches!(region, "" | "global"))
}

/// A snapshot's date, a provider's revision, `latest`, or the zero of `opus-4-0`.
fn is_suffix(part: &str) -> bool {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    matches!(part, "latest" | "0")
        || (part.len() == 8 && is_number(part))
        || part.strip_prefix('v').is_some_and(is_number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_providers_spelling_gives_the_plain_name() {
        let profile = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1B2c3";
        for (id, name, regional) in [
            ("claude-sonnet-5[1m]", "claude-sonnet-5", false),
            ("claude-opus-4-6-20260101", "claude-opus-4-6", false),
            ("claude-opus-4-20250514", "claude-opus-4", false),
            ("claude-opus-4-0", "claude-opus-4", false),
            ("us.anthropic.claude-sonnet-5", "claude-sonnet-5", true),
            ("global.anthropic.claude-opus-4-6-v1[1m]", "claude-opus-4-6", false),
            ("anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5", false),
            ("claude-haiku-4-5@20251001", "claude-haiku-4-5", false),
            ("anthropic/claude-sonnet-4.5", "claude-sonnet-4-5", false),
            ("arn:aws:bedrock:eu-west-1:1:inference-profile/eu.anthropic.claude-opus-5", "claude-opus-5", true),
            (profile, profile, false),
            ("Team-Deployment", "Team-Deployment", false),
        ] {
            assert_eq!(plain(id), (Label::new(name), regional), "{id}");
        }
    }
}
