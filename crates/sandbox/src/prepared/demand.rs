//! Which sandboxes to keep ready: those that were asked for last, as far as the budget goes. No I/O.

use std::collections::VecDeque;

use forkyard_model::Engine;

use crate::launch::GuestShape;

/// What a guest's memory depends on: its engine and its vCPUs.
type GuestKind = (Engine, u32);

#[derive(Debug)]
pub struct Demand {
    most: usize,
    budget: u64,
    /// One entry for each sandbox. The first is the next to be given up.
    shapes: VecDeque<GuestShape>,
    /// The memory that the last of each kind took. It is unknown until one has been started.
    costs: Vec<(GuestKind, u64)>,
}

impl Demand {
    pub fn new(most: usize, budget: u64) -> Self {
        Self { most, budget, shapes: VecDeque::new(), costs: Vec::new() }
    }

    /// Newest first.
    pub fn shapes(&self) -> impl Iterator<Item = &GuestShape> {
        self.shapes.iter().rev()
    }

    /// A create found one ready, which is to be replaced.
    pub fn hit(&mut self, shape: GuestShape) {
        if let Some(oldest) = self.shapes.iter().position(|wanted| *wanted == shape) {
            self.shapes.remove(oldest);
        }
        self.shapes.push_back(shape);
        self.trim();
    }

    /// A create found none ready, so one more is wanted. A kind that may not fit gets a single place at first.
    pub fn miss(&mut self, shape: GuestShape) {
        if cost(&self.costs, &shape).is_none() {
            return self.hit(shape);
        }
        self.shapes.push_back(shape);
        self.trim();
    }

    /// Fills the places that no create has asked for, with each of `shapes` in turn.
    pub fn guess(&mut self, shapes: &[GuestShape]) {
        for shape in shapes.iter().cycle().take(self.most - self.shapes.len()) {
            self.shapes.push_front(shape.clone());
        }
        self.trim();
    }

    pub fn forget(&mut self, unwanted: impl Fn(&GuestShape) -> bool) {
        self.shapes.retain(|shape| !unwanted(shape));
    }

    pub fn note_cost(&mut self, shape: &GuestShape, bytes: u64) {
        self.costs.retain(|(kind, _)| *kind != (shape.engine, shape.vcpus));
        self.costs.push(((shape.engine, shape.vcpus), bytes));
        self.trim();
    }

    fn trim(&mut self) {
        let cost = |shape: &GuestShape| cost(&self.costs, shape).unwrap_or(0);
        // One that could never fit must not push the others out.
        self.shapes.retain(|shape| cost(shape) <= self.budget);
        let mut total: u64 = self.shapes.iter().map(cost).sum();
        while self.shapes.len() > self.most || total > self.budget {
            total -= self.shapes.pop_front().as_ref().map_or(0, cost);
        }
    }
}

fn cost(costs: &[(GuestKind, u64)], shape: &GuestShape) -> Option<u64> {
    costs.iter().find(|(kind, _)| *kind == (shape.engine, shape.vcpus)).map(|(_, bytes)| *bytes)
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use forkyard_model::ImageId;

    use super::*;

    fn shape(vcpus: u32) -> GuestShape {
        static IMAGE: LazyLock<ImageId> = LazyLock::new(ImageId::random);
        GuestShape { image: IMAGE.clone(), runtime: None, engine: Engine::Container, vcpus }
    }

    fn wanted(demand: &Demand) -> Vec<u32> {
        demand.shapes().map(|shape| shape.vcpus).collect()
    }

    #[test]
    fn a_miss_displaces_what_was_asked_for_longest_ago_and_a_hit_displaces_nothing() {
        let mut demand = Demand::new(3, 100);
        [1, 2, 3].into_iter().for_each(|vcpus| demand.miss(shape(vcpus)));
        demand.hit(shape(1));
        assert_eq!(wanted(&demand), [1, 3, 2]);
        demand.miss(shape(1));
        assert_eq!(wanted(&demand), [1, 3, 2], "its cost is not known yet");
        demand.note_cost(&shape(1), 10);
        demand.miss(shape(1));
        assert_eq!(wanted(&demand), [1, 1, 3]);
    }

    #[test]
    fn guesses_fill_only_empty_places_and_go_first() {
        let mut demand = Demand::new(4, 100);
        demand.miss(shape(9));
        demand.guess(&[shape(1), shape(2)]);
        assert_eq!(wanted(&demand), [9, 1, 2, 1]);
        demand.miss(shape(8));
        assert_eq!(wanted(&demand), [8, 9, 1, 2]);
    }

    #[test]
    fn the_budget_bounds_the_sum_and_a_giant_displaces_nothing() {
        let mut demand = Demand::new(4, 100);
        demand.guess(&[shape(1)]);
        demand.note_cost(&shape(1), 40);
        assert_eq!(wanted(&demand), [1, 1]);
        demand.note_cost(&shape(2), 101);
        demand.miss(shape(2));
        assert_eq!(wanted(&demand), [1, 1]);
    }

    #[test]
    fn nothing_is_wished_for_if_none_may_be_kept() {
        let mut demand = Demand::new(0, 100);
        demand.guess(&[shape(1)]);
        demand.miss(shape(1));
        assert!(wanted(&demand).is_empty());
    }
}
