//! The spanning tree of the simplex, as a flat array of vertices linked to parent and siblings.

const NONE: u32 = u32::MAX;

/// How a vertex hangs from its parent.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub parent: u32,
    pub arc: u32,
    /// Whether the arc points from the vertex to its parent.
    pub upward: bool,
}

#[derive(Clone, Copy, Debug)]
struct Vertex {
    link: Link,
    depth: u32,
    first_child: u32,
    next_sibling: u32,
    previous_sibling: u32,
}

#[derive(Debug)]
pub struct Tree {
    vertices: Vec<Vertex>,
}

impl Tree {
    /// One vertex for each link, all below a root that comes after them.
    pub fn star(links: &[Link]) -> Self {
        let alone = Vertex {
            link: Link { parent: NONE, arc: NONE, upward: true },
            depth: 1,
            first_child: NONE,
            next_sibling: NONE,
            previous_sibling: NONE,
        };
        let mut tree = Self { vertices: vec![alone; links.len()] };
        tree.vertices.push(Vertex { depth: 0, ..alone });
        for (vertex, &link) in links.iter().enumerate() {
            tree.attach(vertex, link);
        }
        tree
    }

    pub fn root(&self) -> usize {
        self.vertices.len() - 1
    }

    pub fn link(&self, vertex: usize) -> Link {
        self.vertices[vertex].link
    }

    pub fn depth(&self, vertex: usize) -> u32 {
        self.vertices[vertex].depth
    }

    /// Cuts off the subtree of `top` and hangs it by `link` from its member `new_top`.
    /// Depths are stale until [`Tree::descend`] has run from `new_top`.
    pub fn regraft(&mut self, top: usize, new_top: usize, mut link: Link) {
        let mut vertex = new_top;
        loop {
            let old = self.link(vertex);
            self.detach(vertex);
            self.attach(vertex, link);
            if vertex == top {
                return;
            }
            link = Link { parent: vertex as u32, arc: old.arc, upward: !old.upward };
            vertex = old.parent as usize;
        }
    }

    /// Visits the subtree of `top`, parents before children, and renews its depths.
    /// The root has no link and is not visited.
    pub fn descend(&mut self, top: usize, mut visit: impl FnMut(usize, Link)) {
        let mut vertex = top;
        loop {
            let link = self.link(vertex);
            if link.parent != NONE {
                self.vertices[vertex].depth = self.depth(link.parent as usize) + 1;
                visit(vertex, link);
            }
            let mut next = self.vertices[vertex].first_child;
            while next == NONE {
                if vertex == top {
                    return;
                }
                next = self.vertices[vertex].next_sibling;
                vertex = self.link(vertex).parent as usize;
            }
            vertex = next as usize;
        }
    }

    fn attach(&mut self, vertex: usize, link: Link) {
        let parent = &mut self.vertices[link.parent as usize];
        let sibling = std::mem::replace(&mut parent.first_child, vertex as u32);
        if sibling != NONE {
            self.vertices[sibling as usize].previous_sibling = vertex as u32;
        }
        let child = &mut self.vertices[vertex];
        *child = Vertex { link, next_sibling: sibling, previous_sibling: NONE, ..*child };
    }

    fn detach(&mut self, vertex: usize) {
        let Vertex { link, next_sibling, previous_sibling, .. } = self.vertices[vertex];
        if previous_sibling == NONE {
            self.vertices[link.parent as usize].first_child = next_sibling;
        } else {
            self.vertices[previous_sibling as usize].next_sibling = next_sibling;
        }
        if next_sibling != NONE {
            self.vertices[next_sibling as usize].previous_sibling = previous_sibling;
        }
    }
}
