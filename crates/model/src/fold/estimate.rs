//! The tokens of a billed check that nobody measured.
//!
//! A request is the policy prompt, then its agent's prompts and tool calls so far, then a short instruction.
//! All but the instruction is cached, so what a check costs depends mostly on how long ago the last one was.

use foldhash::HashMap;

use super::{
    Check, Judge, Verdict,
    facts::Facts,
    requests::{Merged, classifier_caches_long},
};
use crate::{
    Key, Millis, Range, Release, Settings, Tokens,
    event::Tool,
    prices::{Model, Prices},
};

/// One way that the unknowns may have fallen.
struct Case {
    /// Which way the tokenizer's spread goes: -1 for fewer tokens, 1 for more.
    lean: f64,
    /// The share of the conversation's characters that reach the classifier.
    conversation: f64,
    instruction_tokens: f64,
    first_stage_output: f64,
    second_stage_output: f64,
    /// The share of allowed actions that went to the second stage. Blocks always do.
    doubted: f64,
    /// Further requests of a check that ended with no verdict.
    retries: f64,
}

const LOW: Case = Case {
    lean: -1.0,
    conversation: 0.3,
    instruction_tokens: 50.0,
    first_stage_output: 5.0,
    second_stage_output: 80.0,
    doubted: 0.0,
    retries: 0.0,
};
const LIKELY: Case = Case {
    lean: 0.0,
    conversation: 1.0,
    instruction_tokens: 180.0,
    first_stage_output: 10.0,
    second_stage_output: 200.0,
    doubted: 0.1,
    retries: 1.0,
};
const HIGH: Case = Case {
    lean: 1.0,
    conversation: 1.2,
    instruction_tokens: 400.0,
    first_stage_output: 20.0,
    second_stage_output: 450.0,
    doubted: 0.5,
    retries: 9.0,
};

/// A prompt shorter than this is not cached even when caching works.
const CACHEABLE_TOKENS: u64 = 4096;
/// No conversation is longer than a model's context.
const MAX_CONVERSATION_CHARS: u64 = 3_000_000;

pub(super) struct Estimator<'a> {
    facts: &'a Facts<'a>,
    requests: &'a [Merged],
    pub prices: &'a Prices,
    pub model: Model,
    pub caches_long: bool,
    /// False behind a gateway that strips prompt caching.
    caches: bool,
    chars_per_token: f64,
    spread: f64,
}

/// What the classifier was sent for one check, and how much of it was still cached.
struct Request {
    policy_tokens: f64,
    policy_is_warm: bool,
    conversation_chars: u64,
    warm_chars: u64,
}

impl<'a> Estimator<'a> {
    pub fn new(facts: &'a Facts, requests: &'a [Merged], settings: &'a Settings) -> Self {
        let measured = requests.iter().rfind(|merged| merged.request.is_classifier() && merged.request.was_served());
        let assumed = || Model {
            regional: requests.iter().any(|merged| merged.surcharges().regional),
            ..settings.prices.model(&settings.estimate.classifier_model)
        };
        let cacheable =
            || requests.iter().map(|merged| merged.request.tokens).filter(|used| used.prompt() > CACHEABLE_TOKENS);
        Self {
            facts,
            requests,
            prices: &settings.prices,
            model: measured.map_or_else(assumed, |merged| merged.model.clone()),
            caches_long: classifier_caches_long(requests),
            caches: cacheable().count() < 2 || cacheable().any(|used| used.input < used.prompt()),
            chars_per_token: settings.estimate.chars_per_token,
            spread: settings.estimate.spread,
        }
    }

    pub fn policy_tokens(&self, at: Millis) -> f64 {
        self.facts.release_at(at).unwrap_or(Release::NEWEST_TESTED).policy_chars() as f64 / self.chars_per_token
    }

    /// Fills in `inferred` for each check that may have been billed and has no measured request.
    pub fn size(&self, checks: &mut [Check]) {
        let may_be_billed = |check: &Check| matches!(check.judge, Judge::Billed | Judge::Unknown);
        if !checks.iter().any(|check| may_be_billed(check) && check.requests.is_empty()) {
            return;
        }
        // The shortest measured prompt is the policy and little else, in the real tokenizer's count.
        let measured =
            self.requests.iter().filter(|merged| merged.request.is_classifier() && merged.request.was_served());
        let measured_policy = measured.map(|merged| merged.request.tokens.prompt() as f64).reduce(f64::min);
        let lifetime = if self.caches_long { Millis::HOUR } else { 5 * Millis::MINUTE };

        let mut conversations = Conversations::new(self.facts);
        let mut last_check: Option<Millis> = None;
        let mut last_by_actor: HashMap<Option<Key>, (Millis, u64)> = HashMap::default();
        for check in checks.iter_mut().filter(|check| may_be_billed(check)) {
            let is_warm = |last: Millis| check.at - last < lifetime;
            let conversation_chars = conversations.length(check.actor, check.at);
            let earlier = last_by_actor.insert(check.actor, (check.at, conversation_chars));
            let assumed_policy = self.policy_tokens(check.at);
            let request = Request {
                policy_tokens: measured_policy.map_or(assumed_policy, |tokens| tokens.min(assumed_policy * 1.2)),
                policy_is_warm: last_check.replace(check.at).is_some_and(is_warm),
                conversation_chars,
                warm_chars: earlier
                    .filter(|&(at, chars)| is_warm(at) && chars <= conversation_chars)
                    .map_or(0, |(_, chars)| chars),
            };
            if check.requests.is_empty() {
                // Sessions of one workspace share the cache, so at best somebody else has kept the policy warm.
                let at_best = Request { policy_is_warm: true, ..request };
                let doubtful = check.presumed || check.verdict == Verdict::None;
                let range = Range {
                    likely: self.tokens(&LIKELY, &request, check.verdict),
                    low: if doubtful { Tokens::default() } else { self.tokens(&LOW, &at_best, check.verdict) },
                    high: self.tokens(&HIGH, &request, check.verdict),
                };
                check.inferred = vec![(self.model.clone(), range)];
            }
        }
    }

    fn tokens(&self, case: &Case, request: &Request, verdict: Verdict) -> Tokens {
        let scale = 1.0 + case.lean * self.spread;
        let count = |chars: u64| chars as f64 * case.conversation * scale / self.chars_per_token;
        let policy = request.policy_tokens * scale;
        let prefix = policy + count(request.conversation_chars);
        let warm = if request.policy_is_warm { policy + count(request.warm_chars) } else { 0.0 };
        let (second_stages, retries) = match verdict {
            Verdict::Block => (1.0, 0.0),
            Verdict::None => (0.0, case.retries),
            Verdict::Allow | Verdict::Unknown => (case.doubted, 0.0),
        };
        let further = second_stages + retries;
        let tokens = Tokens {
            input: (case.instruction_tokens * (1.0 + further)) as u64,
            cache_read: (warm + further * prefix) as u64,
            output: (case.first_stage_output * (1.0 + retries) + case.second_stage_output * second_stages) as u64,
            ..Tokens::default()
        };
        let written = (prefix - warm) as u64;
        if self.caches {
            // The conversation's tier is only a hint of the classifier's, so the cheapest case takes the short one.
            tokens.with_cache_write(written, if self.caches_long && case.lean >= 0.0 { written } else { 0 })
        } else {
            Tokens { input: tokens.prompt() + written, cache_read: 0, ..tokens }
        }
    }
}

/// The length of each agent's conversation, as time moves forward.
struct Conversations {
    /// Latest first: when, whose, how many characters, and whether they replace all before them.
    additions: Vec<(Millis, Option<Key>, u32, bool)>,
    lengths: HashMap<Option<Key>, u64>,
}

impl Conversations {
    fn new(facts: &Facts) -> Self {
        let prompts = facts.prompts.iter().map(|prompt| (prompt.at, prompt.agent, prompt.chars, prompt.compacted));
        let calls = facts.actions.iter().filter(|action| action.tool != Some(Tool::Read));
        let mut additions: Vec<_> =
            prompts.chain(calls.map(|action| (action.at, action.actor(), action.input_chars, false))).collect();
        additions.sort_by_key(|addition| addition.0);
        additions.reverse();
        Self { additions, lengths: HashMap::default() }
    }

    fn length(&mut self, actor: Option<Key>, at: Millis) -> u64 {
        while let Some((_, agent, chars, replaces)) = self.additions.pop_if(|addition| addition.0 <= at) {
            let length = self.lengths.entry(agent).or_default();
            *length = if replaces { 0 } else { *length } + u64::from(chars);
        }
        self.lengths.get(&actor).map_or(0, |length| (*length).min(MAX_CONVERSATION_CHARS))
    }
}
