//! Carries the questions and answers of [`survey`](super::survey). They are kept here until the
//! engine, which knows what the program waits for, takes them.

use std::time::Duration;

use opal::btl::LinkId;
use orte::proto::note::Ranks;

use super::{Reply, Waiting};
use crate::mtl::native::{Mtl, Packet};

#[derive(Default)]
pub(in crate::mtl::native) struct Questions {
    /// The peers that have asked us, each with the number of its latest survey.
    open: Vec<(LinkId, u32)>,
    /// The number of our own latest survey, and the replies to it that have not been taken.
    survey: u32,
    replies: Vec<(LinkId, Reply)>,
}

impl Mtl {
    /// Whether this rank holds up a sender, or has been asked by a rank that does.
    #[inline]
    pub fn may_be_stalled(&self) -> bool {
        self.flow.withholds() || self.is_asked()
    }

    /// Whether a peer waits for an answer.
    #[inline]
    pub fn is_asked(&self) -> bool {
        !self.flow.questions.open.is_empty()
    }

    /// Starts a survey. Replies to earlier ones are dropped from now on.
    pub fn begin_survey(&mut self) {
        let questions = &mut self.flow.questions;
        questions.survey = questions.survey.wrapping_add(1);
        questions.replies.clear();
    }

    /// Asks the peer behind `link` whom it waits for.
    pub fn ask(&mut self, link: LinkId) {
        self.answer(link, Packet::Question { survey: self.flow.questions.survey });
    }

    pub fn take_replies(&mut self) -> Vec<(LinkId, Reply)> {
        std::mem::take(&mut self.flow.questions.replies)
    }

    /// Tells every peer that has asked how, for how long and for whom this rank has waited.
    pub fn answer_questions(&mut self, waiting: Waiting, lasted: Duration, releasers: &[Ranks]) {
        for (link, survey) in std::mem::take(&mut self.flow.questions.open) {
            for (job, ranks) in releasers {
                let (job, first, end) = (*job, ranks.start, ranks.end);
                self.answer(link, Packet::WaitsFor { survey, job, first, end });
            }
            self.answer(link, Packet::Waited { survey, waiting, lasted });
        }
    }

    pub(in crate::mtl::native) fn on_question(&mut self, link: LinkId, survey: u32) {
        self.forget_question(link);
        self.flow.questions.open.push((link, survey));
    }

    pub(in crate::mtl::native) fn forget_question(&mut self, link: LinkId) {
        self.flow.questions.open.retain(|&(asker, _)| asker != link);
    }

    pub(in crate::mtl::native) fn on_reply(&mut self, link: LinkId, survey: u32, reply: Reply) {
        let questions = &mut self.flow.questions;
        questions.replies.extend((survey == questions.survey).then_some((link, reply)));
    }

    /// Forgets the questions, which a restored process could not answer over the same links. The
    /// askers start again too.
    pub(in crate::mtl::native) fn forget_questions(&mut self) {
        self.flow.questions.open.clear();
        self.begin_survey();
    }
}
