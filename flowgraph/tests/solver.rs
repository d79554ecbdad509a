use fastrand::Rng;
use flowgraph::{Arc, ArcId, Error, Network, Solver, VertexId, Violation, dimacs};

fn network(supplies: &[i64], arcs: &[(usize, usize, Arc)]) -> Network {
    let mut network = Network::default();
    let vertices: Vec<_> = supplies.iter().map(|&supply| network.add_vertex(supply)).collect();
    for &(tail, head, arc) in arcs {
        network.add_arc(vertices[tail], vertices[head], arc);
    }
    network
}

/// The optimal cost, once its certificate has been checked.
fn optimum(network: &Network) -> Result<i128, Error> {
    let solution = Solver::new(network.clone())?.solve()?;
    assert_eq!(solution.verify(network), Ok(()));
    Ok(solution.cost)
}

/// A network around a hidden flow, so that it is feasible.
fn feasible(rng: &mut Rng, vertices: usize, arcs: usize, span: i64) -> Network {
    let mut supplies = vec![0; vertices];
    let arcs: Vec<_> = (0..arcs)
        .map(|_| {
            let (tail, head) = (rng.usize(..vertices), rng.usize(..vertices));
            let lower = if rng.u8(..4) == 0 { rng.i64(-2..=2) } else { 0 };
            let upper = lower + rng.i64(0..=span);
            let flow = rng.i64(lower..=upper);
            supplies[tail] += flow;
            supplies[head] -= flow;
            (tail, head, Arc { lower, upper: Some(upper), cost: rng.i64(-span * 3..=span * 9) })
        })
        .collect();
    network(&supplies, &arcs)
}

fn brute_force(arcs: &[(usize, usize, Arc)], excesses: &mut [i64]) -> Option<i128> {
    let Some((&(tail, head, arc), rest)) = arcs.split_first() else {
        return excesses.iter().all(|&excess| excess == 0).then_some(0);
    };
    let costs = (arc.lower..=arc.upper?).filter_map(|flow| {
        excesses[tail] -= flow;
        excesses[head] += flow;
        let cost = brute_force(rest, excesses);
        excesses[tail] += flow;
        excesses[head] -= flow;
        Some(cost? + i128::from(flow * arc.cost))
    });
    costs.min()
}

#[test]
fn small_networks_match_brute_force() {
    let mut infeasible = 0;
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let (vertices, arcs) = (rng.usize(2..6), rng.usize(..8));
        let mut network = feasible(rng, vertices, arcs, 3);
        let mut supplies: Vec<_> = network.supplies().collect();
        let nudge = rng.i64(0..3);
        for (vertex, change) in [(0, nudge), (1, -nudge)] {
            supplies[vertex] += change;
            network.set_supply(VertexId::new(vertex), supplies[vertex]);
        }
        let expected = brute_force(&network.arcs().collect::<Vec<_>>(), &mut supplies);
        infeasible += usize::from(expected.is_none());
        assert_eq!(optimum(&network), expected.ok_or(Error::Infeasible), "seed {seed}");
    }
    assert!((500..2500).contains(&infeasible), "both answers are tried: {infeasible}");
}

#[test]
fn larger_and_degenerate_networks_prove_their_optimality() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let (vertices, arcs) = (rng.usize(1..200), rng.usize(..2000));
        let span = [1, 10, 1_000_000_000][seed as usize % 3];
        assert!(optimum(&feasible(rng, vertices, arcs, span)).is_ok(), "seed {seed}");
    }
}

#[test]
fn solving_again_finds_the_new_optimum_with_less_work() {
    let (mut warm, mut cold) = (0, 0);
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let mut solver = Solver::new(feasible(rng, 60, 500, 20)).unwrap();
        solver.solve().unwrap();
        assert_eq!(solver.solve().unwrap().pivots, 0);
        for _ in 0..5 {
            for _ in 0..10 {
                solver.set_cost(ArcId::new(rng.usize(..500)), rng.i64(-1000..1000));
            }
            let again = solver.solve().unwrap();
            let fresh = Solver::new(solver.network().clone()).unwrap().solve().unwrap();
            assert_eq!(again.verify(solver.network()), Ok(()));
            assert_eq!(again.cost, fresh.cost, "seed {seed}");
            warm += again.pivots;
            cold += fresh.pivots;
        }
    }
    assert!(warm * 3 < cold, "{warm} pivots against {cold} from the start");
}

#[test]
fn networks_without_an_optimum_are_errors() {
    let check = |supplies: &[i64], arcs: &[_], error| {
        assert_eq!(optimum(&network(supplies, arcs)), Err(error), "{supplies:?} {arcs:?}");
    };
    let cycle = [(0, 1, Arc::unbounded(-2)), (1, 0, Arc::unbounded(1))];
    check(&[1, 0], &[], Error::Infeasible);
    check(&[2, -2], &[(0, 1, Arc::bounded(1, 0))], Error::Infeasible);
    check(&[0, 0], &[(0, 1, Arc::bounded(-1, 0))], Error::Infeasible);
    check(&[0, 0], &cycle, Error::Unbounded);
    check(&[0], &[(0, 0, Arc::unbounded(-1))], Error::Unbounded);
    check(&[1, 0, -1], &cycle, Error::Infeasible);
    check(&[i64::MAX, -i64::MAX], &[(0, 1, Arc::unbounded(1))], Error::FlowOverflow);
    check(&[0, 0], &[(0, 1, Arc::bounded(i64::MAX, 1))], Error::FlowOverflow);
    check(&[1, -1], &[(0, 1, Arc::bounded(1, i64::MIN))], Error::CostOverflow);
}

#[test]
fn a_solver_recovers_once_its_costs_are_mended() {
    let arcs = [(0, 1, Arc::unbounded(-2)), (1, 0, Arc::unbounded(1))];
    let mut solver = Solver::new(network(&[3, -3], &arcs)).unwrap();
    assert_eq!(solver.solve(), Err(Error::Unbounded));
    solver.set_cost(ArcId::new(1), 2);
    assert_eq!(solver.solve().unwrap().cost, -6);
}

#[test]
fn extremes_within_range_are_exact() {
    assert_eq!(optimum(&Network::default()), Ok(0));
    let huge = network(&[1 << 60, -(1 << 60)], &[(0, 1, Arc::unbounded(1 << 58))]);
    assert_eq!(optimum(&huge), Ok(1 << 118));
}

#[test]
fn the_certificate_rejects_what_is_not_optimal() {
    let network = network(&[2, -2], &[(0, 1, Arc::bounded(2, 1)), (0, 1, Arc::bounded(2, 3))]);
    let optimal = Solver::new(network.clone()).unwrap().solve().unwrap();
    let check = |flows: &[i64], potentials: &[i64], cost, violation| {
        let (flows, potentials) = (flows.to_vec(), potentials.to_vec());
        let forged = flowgraph::Solution { flows, potentials, cost, ..optimal };
        assert_eq!(forged.verify(&network), Err(violation));
    };
    check(&[2], &[0, 1], 2, Violation::Size);
    check(&[3, -1], &[0, 1], 0, Violation::Bounds(0));
    check(&[1, 0], &[0, 1], 1, Violation::Conservation(0));
    check(&[1, 1], &[0, 1], 4, Violation::Slackness(1));
    check(&[0, 2], &[0, 3], 6, Violation::Slackness(0));
    check(&[2, 0], &[0, 1], 1, Violation::Cost);
}

#[test]
fn dimacs_round_trips() {
    for seed in 0..50 {
        let mut network = feasible(&mut Rng::with_seed(seed), 8, 20, 5);
        network.add_arc(VertexId::new(0), VertexId::new(1), Arc::unbounded(4));
        let mut text = Vec::new();
        dimacs::write(&network, &mut text).unwrap();
        let read = dimacs::read(&text[..]).unwrap();
        assert!(read.supplies().eq(network.supplies()) && read.arcs().eq(network.arcs()));
    }
}

#[test]
fn dimacs_is_read_as_people_write_it() {
    let text =
        "c two ways\r\np min 3 3\r\n\r\nn 1 4\nn  3\t-4\na 1 3 0 1 1\na 1 2 0 9 2\na 2 3 0 -1 2";
    assert_eq!(optimum(&dimacs::read(text.as_bytes()).unwrap()), Ok(13));
}

#[test]
fn dimacs_errors_name_the_line_and_the_cause() {
    let error = |text: &str| dimacs::read(text.as_bytes()).unwrap_err().to_string();
    assert_eq!(error(""), "there is no problem line (`p min VERTICES ARCS`)");
    assert_eq!(error("p max 1 0"), "line 1: expected `p min VERTICES ARCS`");
    assert_eq!(error("p min 2 1\na 1 3 0 1 1"), "line 2: \"3\" is not a vertex from 1 to 2");
    assert_eq!(error("p min 2 0\nn 1 1.5"), "line 2: \"1.5\" is not a 64-bit integer");
    assert_eq!(error("p min 2 1"), "the problem line promises 1 arcs, but 0 follow");
    assert!(error("p min 99999999999 0").contains("vertex count"));
}
