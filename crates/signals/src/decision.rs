//! What the client says about how a tool call was decided, in a transcript or in a headless run's output.

use autometer_model::{Label, event::ActionMarks as Marks};

use crate::json::{Text, is, object};

object! {
    pub(crate) struct Decision<'a> {
        decision: Text<'a> = b"decision",
        source: Text<'a> = b"source",
        reason_type: Text<'a> = b"reasonType" | b"reason_type",
        reason_code: Text<'a> = b"reasonCode" | b"reason_code",
        classifier_category: Text<'a> = b"classifierCategory",
    }
}

impl Decision<'_> {
    pub fn marks(&self) -> Marks {
        let mut marks = of_outcome(self.decision.as_deref(), self.source.as_deref());
        let simply_allowed = is(&self.decision, "accept") && !marks.contains(Marks::PUT_TO_USER);
        marks |= match self.reason_type.as_deref() {
            Some("classifier") if simply_allowed => return marks | Marks::CLASSIFIER_ALLOWED,
            Some("classifier") | None => Marks::empty(),
            Some(_) if simply_allowed => Marks::SETTLED_WITHOUT_CHECK,
            Some(_) => Marks::OTHER_REASON,
        };
        marks
            | match self.reason_code.as_deref().map(|code| code.strip_prefix("classifier:")) {
                None => Marks::empty(),
                Some(None) => Marks::OTHER_REASON,
                Some(Some("auto-mode")) => Marks::CLASSIFIER_BLOCKED,
                Some(Some(rest)) if rest.contains("unavailable") || rest.contains("pars") => Marks::NO_VERDICT,
                Some(Some(_)) => Marks::UNKNOWN_VERDICT,
            }
    }

    /// Only a slug is taken: free text here would be the classifier's own words about the action.
    pub fn category(&self) -> Option<Label> {
        let is_slug = |name: &&str| {
            name.len() <= 64 && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-'))
        };
        Label::some(self.classifier_category.as_deref().filter(is_slug)?)
    }
}

/// Whether the call was allowed, and who said so.
pub(crate) fn of_outcome(decision: Option<&str>, source: Option<&str>) -> Marks {
    let refused = if decision == Some("reject") { Marks::REFUSED } else { Marks::empty() };
    refused
        | match source {
            Some("hook") => Marks::SETTLED_WITHOUT_CHECK,
            Some(source) if source.starts_with("user") => Marks::PUT_TO_USER,
            _ => Marks::empty(),
        }
}

pub(crate) fn of_denial(kind: &str) -> Marks {
    Marks::REFUSED
        | match kind {
            "automode-blocked" => Marks::CLASSIFIER_BLOCKED,
            "automode-unavailable" | "automode-parsing-error" => Marks::NO_VERDICT,
            "user-rejected" => Marks::PUT_TO_USER,
            "permission-rule" | "cancelled" | "interrupted" => Marks::SETTLED_WITHOUT_CHECK,
            _ => Marks::UNKNOWN_DENIAL,
        }
}

/// Why there was no verdict, from the opening of the message that the model was given.
pub(crate) fn of_missing_verdict(opening: &str) -> Marks {
    if opening.contains("its safety check does not run") {
        Marks::NO_SERVER_CHECK
    } else if opening.contains("server-side auto mode classifier gave no verdict") {
        Marks::SERVER_FAILED
    } else {
        Marks::empty()
    }
}

pub(crate) fn of_mode(mode: &str) -> Marks {
    if mode == "auto" { Marks::AUTO_MODE } else { Marks::OTHER_MODE }
}
