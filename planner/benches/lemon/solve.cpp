// Solves a DIMACS file with LEMON, and prints the seconds that took and the optimum modulo 2^64.
// Usage: solve simplex|scaling < FILE

#include <lemon/cost_scaling.h>
#include <lemon/dimacs.h>
#include <lemon/network_simplex.h>
#include <lemon/smart_graph.h>

#include <chrono>
#include <iostream>
#include <string>

using Graph = lemon::SmartDigraph;
using Number = long long;

template <typename Solver> int solve() {
    Graph graph;
    Graph::ArcMap<Number> lower(graph), upper(graph), cost(graph);
    Graph::NodeMap<Number> supply(graph);
    lemon::readDimacsMin(std::cin, graph, lower, upper, cost, supply);

    const auto started = std::chrono::steady_clock::now();
    Solver solver(graph);
    const auto outcome = solver.upperMap(upper).costMap(cost).supplyMap(supply).run();
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - started;
    std::cout << took.count() << ' ' << solver.template totalCost<unsigned long long>() << '\n';
    return outcome == Solver::OPTIMAL ? 0 : 1;
}

int main(int count, char **arguments) {
    std::ios::sync_with_stdio(false);
    if (count == 2 && std::string(arguments[1]) == "scaling") {
        return solve<lemon::CostScaling<Graph, Number>>();
    }
    return solve<lemon::NetworkSimplex<Graph, Number>>();
}
