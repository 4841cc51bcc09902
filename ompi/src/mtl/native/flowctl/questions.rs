//! Carries the questions and answers of a [`Survey`](crate::mtl::Survey). They are kept here until
//! the layer that knows what the program waits for takes them.

use std::time::Duration;

use opal::btl::LinkId;
use orte::proto::note::Ranks;

use crate::mtl::native::{Native, Packet};
use crate::mtl::{Reply, Surveys, Waiting};

#[derive(Default)]
pub(in crate::mtl::native) struct Questions {
    /// The peers that have asked us, each with the number of its latest survey.
    pub(super) open: Vec<(LinkId, u32)>,
    /// The number of our own latest survey, and the replies to it that have not been taken.
    survey: u32,
    replies: Vec<(LinkId, Reply)>,
}

impl Surveys for Native {
    #[inline]
    fn may_be_stalled(&self) -> bool {
        self.flow.has_deferred() || self.is_asked()
    }

    #[inline]
    fn is_asked(&self) -> bool {
        !self.flow.questions.open.is_empty()
    }

    fn begin_survey(&mut self) {
        let questions = &mut self.flow.questions;
        questions.survey = questions.survey.wrapping_add(1);
        questions.replies.clear();
    }

    fn ask_peer(&mut self, link: LinkId) {
        self.queue_control(link, Packet::Question { survey: self.flow.questions.survey });
    }

    fn take_replies(&mut self) -> Vec<(LinkId, Reply)> {
        std::mem::take(&mut self.flow.questions.replies)
    }

    fn answer_questions(&mut self, waiting: Waiting, lasted: Duration, releasers: &[Ranks]) {
        for (link, survey) in std::mem::take(&mut self.flow.questions.open) {
            for (job, ranks) in releasers {
                let (job, first, end) = (*job, ranks.start, ranks.end);
                self.queue_control(link, Packet::WaitsFor { survey, job, first, end });
            }
            self.queue_control(link, Packet::Waited { survey, waiting, lasted });
        }
    }
}

impl Native {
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
}
