//! Sorts a rule's operations into the buffers that they apply to.
//!
//! A sticky keyword names the buffer of the operations after it, and a modifier that of the
//! content before it. So operations are first listed as written, and grouped only at the end.

use crate::dialect::Dialect;
use crate::values::Parsed;
use crate::{
    Buffer, ByteJump, ByteRead, Content, Direction, Encoding, Inspection, JumpOrigin, Operation,
    Reason, Transform, Value,
};

pub struct Inspections {
    dialect: Dialect,
    /// The first is the raw payload.
    views: Vec<View>,
    steps: Vec<Step>,
    /// The view that a sticky keyword has selected.
    sticky: Option<usize>,
    /// The view of the latest operation, which a relative one follows.
    latest: usize,
}

const PAYLOAD: usize = 0;

/// One mention of a buffer.
struct View {
    buffer: Buffer,
    direction: Option<Direction>,
    transforms: Vec<Transform>,
    /// For `base64_data`: the step that decodes it.
    decoded_by: Option<usize>,
}

struct Step {
    view: usize,
    operation: Operation,
}

impl Inspections {
    pub fn new(dialect: Dialect) -> Self {
        let (views, steps) = (Vec::with_capacity(8), Vec::with_capacity(8));
        let mut inspections = Self { dialect, views, steps, sticky: None, latest: PAYLOAD };
        inspections.view(Buffer::PAYLOAD);
        inspections
    }

    fn view(&mut self, buffer: Buffer) -> usize {
        self.views.push(View { buffer, direction: None, transforms: Vec::new(), decoded_by: None });
        self.views.len() - 1
    }

    fn is_used(&self, view: usize) -> bool {
        self.steps.iter().any(|step| step.view == view)
    }

    pub fn has_sticky_buffer(&self) -> bool {
        self.sticky.is_some()
    }

    /// Whether `base64_data` is selected.
    pub fn is_decoded(&self) -> bool {
        self.sticky.is_some_and(|view| self.views[view].decoded_by.is_some())
    }

    /// Whether the payload has no cursor to go on from, though another buffer has.
    pub fn cursor_is_elsewhere(&self) -> bool {
        self.sticky.is_none() && self.latest != PAYLOAD && !self.is_used(PAYLOAD)
    }

    pub fn select(&mut self, buffer: Buffer) {
        let resets = buffer == Buffer::PAYLOAD && self.dialect == Dialect::Suricata;
        self.sticky = (!resets).then(|| self.view(buffer));
    }

    /// Says which message the sticky buffer is in.
    pub fn direct(&mut self, direction: Option<Direction>) {
        self.sticky.inspect(|&view| self.views[view].direction = direction);
    }

    pub fn selected(&self) -> Buffer {
        self.views[self.sticky.unwrap_or(PAYLOAD)].buffer
    }

    /// Adds an operation that must be the first on a parser's buffer.
    pub fn begin_with(&mut self, operation: Operation) -> Parsed {
        if !self.selected().is_parsed || self.sticky.is_some_and(|view| self.is_used(view)) {
            return Err("it must directly follow a sticky buffer, such as http.referer".into());
        }
        self.push(operation);
        Ok(())
    }

    pub fn select_decoded(&mut self) -> Parsed {
        let is_decode = |step: &Step| matches!(step.operation, Operation::Base64Decode(_));
        let step = self.steps.iter().rposition(is_decode).ok_or("it must follow base64_decode")?;
        let view = self.view(self.views[self.steps[step].view].buffer);
        self.views[view].decoded_by = Some(step);
        self.sticky = Some(view);
        Ok(())
    }

    /// Applies to the operations after it only, as in Suricata.
    pub fn transform(&mut self, transform: Transform) -> Parsed {
        const MISPLACED: &str = "it must directly follow a sticky buffer, such as http.uri";
        let mut view = self.sticky.ok_or(MISPLACED)?;
        let View { buffer, direction, ref transforms, decoded_by } = self.views[view];
        let is_late = self.is_used(view);
        if buffer == Buffer::PAYLOAD || decoded_by.is_some() || (is_late && !transforms.is_empty())
        {
            return Err(MISPLACED.into());
        } else if is_late {
            view = self.view(buffer);
            self.sticky = Some(view);
            self.direct(direction);
        }
        self.views[view].transforms.push(transform);
        Ok(())
    }

    /// Adds to the sticky buffer, or else to the payload.
    pub fn push(&mut self, operation: Operation) {
        self.push_to_view(self.sticky.unwrap_or(PAYLOAD), operation);
    }

    /// Like [`Self::push`], but a relative operation follows a content that a modifier has moved.
    pub fn push_following(&mut self, relative: bool, operation: Operation) {
        let view = self.sticky.unwrap_or(if relative { self.latest } else { PAYLOAD });
        self.push_to_view(view, operation);
    }

    pub fn push_to(&mut self, buffer: Buffer, operation: Operation) {
        let view = self.named_view(buffer);
        self.push_to_view(view, operation);
    }

    /// For a modifier or a flag. One that only repeats the sticky buffer keeps its transforms.
    fn named_view(&mut self, buffer: Buffer) -> usize {
        match self.sticky {
            Some(view) if self.views[view].buffer == buffer && !self.is_decoded() => view,
            _ if buffer == Buffer::PAYLOAD => PAYLOAD,
            _ => self.view(buffer),
        }
    }

    /// Adds an operation that later ones do not follow.
    pub fn push_aside(&mut self, buffer: Buffer, operation: Operation) {
        let view = self.view(buffer);
        self.steps.push(Step { view, operation });
    }

    fn push_to_view(&mut self, view: usize, operation: Operation) {
        self.latest = view;
        self.steps.push(Step { view, operation });
    }

    fn last_content_step(&mut self) -> Parsed<(&mut usize, &mut Content)> {
        let found = self.steps.iter_mut().rev().find_map(|step| match &mut step.operation {
            Operation::Content(content) => Some((&mut step.view, content)),
            _ => None,
        });
        found.ok_or_else(|| "it must follow a content".into())
    }

    /// The content that a modifier applies to.
    pub fn last_content(&mut self) -> Parsed<&mut Content> {
        let sticky = self.sticky.filter(|&view| !self.is_used(view) && self.latest < view);
        match sticky {
            Some(_) => Err("it must follow a content in the same buffer".into()),
            None => Ok(self.last_content_step()?.1),
        }
    }

    /// The latest operation, if it is a content that a relative operation would follow.
    pub fn content_at_cursor(&mut self) -> Option<&mut Content> {
        let view = self.sticky.unwrap_or(self.latest);
        match self.steps.last_mut().filter(|step| step.view == view)? {
            Step { operation: Operation::Content(content), .. } => Some(content),
            _ => None,
        }
    }

    pub fn move_last_content(&mut self, buffer: Buffer) -> Parsed {
        let view = self.named_view(buffer);
        *self.last_content_step()?.0 = view;
        self.latest = view;
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<Inspection>, Reason> {
        let mut views = self.views.iter().enumerate();
        // A transform after a buffer's last operation is without effect, as in Suricata.
        let is_afterthought = |index: usize, view: &View| {
            !view.transforms.is_empty()
                && self
                    .steps
                    .iter()
                    .any(|it| it.view < index && self.views[it.view].buffer == view.buffer)
        };
        let is_idle = |&(index, view): &(usize, &View)| {
            (view.buffer != Buffer::PAYLOAD || view.decoded_by.is_some())
                && !self.is_used(index)
                && !is_afterthought(index, view)
        };
        if let Some((_, view)) = views.find(is_idle) {
            let part = view.decoded_by.map_or(view.buffer.name, |_| "base64_data");
            return Err(Reason::Invalid { part, problem: "nothing is looked for in it".into() });
        }
        self.nest_decoded();
        let mut inspections = self.group();
        inspections.iter_mut().for_each(|inspection| inspection.operations.shrink_to_fit());
        inspections.shrink_to_fit();
        Ok(inspections)
    }

    /// Moves each operation on decoded bytes into the step that decodes them.
    fn nest_decoded(&mut self) {
        for index in (0..self.steps.len()).rev() {
            let Some(decoder) = self.views[self.steps[index].view].decoded_by else { continue };
            let Step { operation, .. } = self.steps.remove(index);
            if let Operation::Base64Decode(decode) = &mut self.steps[decoder].operation {
                decode.operations.insert(0, operation);
            }
        }
    }

    fn group(mut self) -> Vec<Inspection> {
        let mut inspections: Vec<Inspection> = Vec::new();
        let mut placed = vec![None; self.views.len()];
        for Step { view, operation } in self.steps {
            let index = *placed[view].get_or_insert_with(|| {
                let View { buffer, direction, .. } = self.views[view];
                let transforms = std::mem::take(&mut self.views[view].transforms);
                let is_same = |it: &Inspection| {
                    (it.buffer, it.direction, &it.transforms) == (buffer, direction, &transforms)
                };
                let is_apart = buffer.repeats || matches!(operation, Operation::Absent { .. });
                let Some(index) = inspections.iter().position(is_same).filter(|_| !is_apart) else {
                    inspections.push(Inspection {
                        buffer,
                        direction,
                        transforms,
                        operations: Vec::new(),
                    });
                    return inspections.len() - 1;
                };
                if self.dialect == Dialect::Snort3 {
                    inspections[index].operations.push(rewind());
                }
                index
            });
            inspections[index].operations.push(operation);
        }
        inspections
    }
}

/// Snort 3 puts the cursor back to the start each time that a buffer is named.
fn rewind() -> Operation {
    let read = ByteRead {
        length: Value::Number(0),
        offset: Value::Number(0),
        relative: false,
        encoding: Encoding::BigEndian,
        bitmask: None,
    };
    let origin = JumpOrigin::BufferStart;
    let jump = ByteJump { read, multiplier: 1, align: false, origin, post_offset: 0 };
    Operation::ByteJump(Box::new(jump))
}
