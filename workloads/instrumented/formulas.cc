// Prints random formulas, parses them and evaluates them: formulas SCALE.
//
// This is ordinary C++, in which strings, iterators and smart pointers live on the stack and have
// their addresses taken. The checksum depends on SCALE alone.
#include <algorithm>
#include <cctype>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <utility>
#include <vector>

namespace {

constexpr int deepest = 6;
constexpr int formulas_per_scale = 500;

using Variables = std::map<std::string, uint64_t>;

struct Node {
    std::string text; // an operator, a number or a variable's name
    std::unique_ptr<Node> left, right;
};

std::string name_of(uint64_t number) {
    return "variable_" + std::to_string(number % 500);
}

// NOLINTBEGIN(misc-no-recursion): a formula is at most `deepest` levels deep.
std::string formula(std::mt19937_64 &random, int depth) {
    uint64_t choice = random();
    if (depth == deepest || choice % 5 == 0) {
        return choice % 3 == 0 ? std::to_string(random() % 1000) : name_of(random());
    }
    std::string left = formula(random, depth + 1);
    return "(" + left + "+-*"[choice % 3] + formula(random, depth + 1) + ")";
}

std::unique_ptr<Node> parse(std::string::const_iterator &at, std::string::const_iterator end) {
    auto node = std::make_unique<Node>();
    if (*at == '(') {
        node->left = parse(++at, end);
        node->text = *at;
        node->right = parse(++at, end);
        ++at;
        return node;
    }
    auto after = std::find_if(at, end, [](unsigned char c) { return !isalnum(c) && c != '_'; });
    node->text.assign(std::exchange(at, after), after);
    return node;
}

uint64_t evaluate(const Node &node, Variables &variables) {
    if (!node.left) {
        return isdigit(node.text[0]) != 0 ? std::stoull(node.text) : variables[node.text];
    }
    uint64_t left = evaluate(*node.left, variables);
    uint64_t right = evaluate(*node.right, variables);
    if (node.text == "*") {
        return left * (right | 1U);
    }
    return node.text == "+" ? left + right : left - right;
}
// NOLINTEND(misc-no-recursion)

} // namespace

int main(int argc, char **argv) { // NOLINT(bugprone-exception-escape)
    long scale = argc == 2 ? strtol(argv[1], nullptr, 10) : 0;
    if (scale < 1 || scale > 1000000) {
        std::cerr << "usage: " << argv[0] << " SCALE, from 1 to 1000000\n";
        return 2;
    }
    std::mt19937_64 random(static_cast<uint64_t>(scale));
    Variables variables;
    uint64_t checksum = 0;
    for (long count = 0; count < scale * formulas_per_scale; count++) {
        const std::string text = formula(random, 0);
        auto at = text.begin();
        uint64_t value = evaluate(*parse(at, text.end()), variables);
        variables[name_of(random())] = value;
        checksum = (checksum * 31) + value;
    }
    std::cout << "formulas checksum " << checksum << '\n';
    return 0;
}
