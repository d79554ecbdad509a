//! The spanning tree of the simplex: links to parents, and all vertices threaded in preorder.
//!
//! A subtree is one stretch of the thread. Vertices are numbered in preorder from time to time, so a
//! stretch is a few runs of consecutive numbers, and walking it is a sweep through memory.

use std::ops::Range;

pub const ROOT: usize = 0;

/// How a vertex hangs from its parent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Link {
    pub parent: u32,
    pub arc: u32,
    /// How much more flow can go to the parent, and come from it.
    pub room_up: u64,
    pub room_down: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Vertex {
    pub link: Link,
    /// How many vertices the vertex's subtree has, and the last of them in the thread.
    pub size: u32,
    last: u32,
}

#[derive(Debug)]
pub struct Tree {
    pub vertices: Vec<Vertex>,
    /// Each vertex's successor in the thread. The thread is a ring: the last vertex leads back to the root.
    next: Vec<u32>,
    previous: Vec<u32>,
    /// A bit for each vertex that ends a run: its successor in the thread is not the next number.
    run_ends: Vec<u64>,
}

impl Tree {
    /// One vertex for each link, all below the root.
    pub fn star(links: impl ExactSizeIterator<Item = Link>) -> Self {
        let root = Vertex {
            link: Link::default(),
            size: links.len() as u32 + 1,
            last: links.len() as u32,
        };
        let leaves = (1..).zip(links).map(|(last, link)| Vertex { link, size: 1, last });
        Self::in_preorder(std::iter::once(root).chain(leaves).collect())
    }

    fn in_preorder(vertices: Vec<Vertex>) -> Self {
        let count = vertices.len() as u32;
        let (next, previous) =
            ((1..=count).collect(), (0..count).map(|vertex| vertex.wrapping_sub(1)).collect());
        let mut tree =
            Self { next, previous, run_ends: vec![0; vertices.len().div_ceil(64)], vertices };
        tree.join(count - 1, ROOT as u32);
        tree
    }

    /// Numbers the vertices in preorder, and returns the new number of each.
    pub fn renumber(&mut self) -> Vec<u32> {
        let (mut numbers, mut vertices) =
            (vec![0; self.vertices.len()], Vec::with_capacity(self.vertices.len()));
        for old in self.runs(ROOT, self.vertices.len()).flatten() {
            let (Vertex { link, size, .. }, new) = (self.vertices[old], vertices.len() as u32);
            numbers[old] = new;
            vertices.push(Vertex {
                link: Link { parent: numbers[link.parent as usize], ..link },
                size,
                last: new + size - 1,
            });
        }
        *self = Self::in_preorder(vertices);
        numbers
    }

    /// The `count` vertices of the thread from `first` on, as runs of consecutive numbers.
    pub fn runs(&self, mut first: usize, mut count: usize) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            if count == 0 {
                return None;
            }
            let (mut end, mut bits) = (first, self.run_ends[first / 64] >> (first % 64));
            while bits == 0 && end < first + count {
                end = (end / 64 + 1) * 64;
                bits = self.run_ends[end / 64];
            }
            let run = first..(end + bits.trailing_zeros() as usize + 1).min(first + count);
            (first, count) = (self.next[run.end - 1] as usize, count - run.len());
            Some(run)
        })
    }

    /// The first vertex of the thread after a subtree.
    pub fn after(&self, top: usize) -> usize {
        self.next[self.vertices[top].last as usize] as usize
    }

    /// Cuts off the subtree of `top` and hangs it by `link` from its member `new_top`. `apex` is the
    /// lowest vertex above both its old and its new place.
    pub fn regraft(&mut self, top: u32, new_top: u32, link: Link, apex: u32) {
        let Vertex { link: Link { parent, .. }, size, last } = self.vertices[top as usize];
        let before = self.previous[top as usize];
        self.join(before, self.next[last as usize]);
        self.replace_last(parent, last, before);
        self.resize(parent, apex, size.wrapping_neg());

        let last = self.turn_over(top, new_top, link);
        self.join(last, self.next[link.parent as usize]);
        self.join(link.parent, new_top);
        self.replace_last(link.parent, link.parent, last);
        self.resize(link.parent, apex, size);
    }

    /// Reverses the path from `new_top` to `top`: each vertex on it becomes the last child of the one
    /// that was below it. Returns the subtree's new last vertex.
    fn turn_over(&mut self, top: u32, new_top: u32, link: Link) -> u32 {
        let size = self.vertices[top as usize].size;
        let (mut child, mut old) = (new_top, self.vertices[new_top as usize]);
        let (mut before, mut after, mut end) =
            (self.previous[child as usize], self.next[old.last as usize], old.last);
        self.vertices[child as usize] = Vertex { link, size, ..old };
        while child != top {
            let vertex = old.link.parent;
            let (own, own_before) =
                (self.vertices[vertex as usize], self.previous[vertex as usize]);
            // The new stretch of `vertex` is the part of the old one before its child's subtree, and then the part
            // after.
            self.join(end, vertex);
            end = before;
            if own.last != old.last {
                self.join(end, after);
                (end, after) = (own.last, self.next[own.last as usize]);
            }
            let link = Link {
                parent: child,
                arc: old.link.arc,
                room_up: old.link.room_down,
                room_down: old.link.room_up,
            };
            self.vertices[vertex as usize] = Vertex { link, size: size - old.size, ..own };
            (child, old, before) = (vertex, own, own_before);
        }
        loop {
            self.vertices[child as usize].last = end;
            if child == new_top {
                return end;
            }
            child = self.vertices[child as usize].link.parent;
        }
    }

    /// Changes the last vertex of the subtree from `old` to `new`, in `vertex` and in its ancestors that have `old`.
    /// The root is its own parent, so the walk ends there at the latest.
    fn replace_last(&mut self, mut vertex: u32, old: u32, new: u32) {
        while self.vertices[vertex as usize].last == old {
            let above = &mut self.vertices[vertex as usize];
            above.last = new;
            vertex = above.link.parent;
        }
    }

    fn resize(&mut self, mut vertex: u32, apex: u32, change: u32) {
        while vertex != apex {
            let above = &mut self.vertices[vertex as usize];
            above.size = above.size.wrapping_add(change);
            vertex = above.link.parent;
        }
    }

    fn join(&mut self, first: u32, second: u32) {
        (self.next[first as usize], self.previous[second as usize]) = (second, first);
        let (word, bit) = (&mut self.run_ends[first as usize / 64], first % 64);
        *word = *word & !(1 << bit) | u64::from(second != first + 1) << bit;
    }
}
