"""The paper's equations 9 to 23, slowly and by enumeration. It shares no code with the product.

A report is (cell, value, first speaker), and a message is a list of (cell, value).
"""

from functools import cache
from itertools import permutations, product
from math import log2
from statistics import fmean

import numpy as np

ROUNDS = {"A": (3, 6), "B": (3, 5), "C": (3, 6), "D": (4, 8), "E": (4, 8)}
rules_used = set()


@cache
def omega(k, m):
    tables = np.array(list(product((-1, 0, 1), repeat=k * m)), "int8").reshape(-1, k, m)
    sums = tables.sum(2)
    unique = (sums == sums.max(1, keepdims=True)).sum(1) == 1
    return tables[unique], sums[unique].argmax(1)


@cache
def chance(k, m, seen, option):
    tables, winners = omega(k, m)
    for (o, a), value in seen:
        fits = tables[:, o, a] == value
        tables, winners = tables[fits], winners[fits]
    return max((winners == option).mean() if len(winners) else 1 / k, 1e-4)


class World:
    def __init__(self, table, hands, family, turns):
        self.table, self.hands, self.family, self.turns = table, hands, family, turns
        self.n, self.t = len(hands), 0
        self.best = int(np.argmax(np.sum(table, 1)))
        self.records = [[] for _ in hands]
        self.pending = []

    def truth(self, cell):
        return self.table[cell[0]][cell[1]]

    def retained(self, j, record):
        seen = {}
        for cell, value, _ in record:
            seen[cell] = value
        for cell in self.hands[j]:
            seen[cell] = self.truth(cell)
        return seen

    def p(self, j, record, option):
        seen = frozenset(self.retained(j, record).items())
        return chance(len(self.table), len(self.table[0]), seen, option)

    def plus(self, j, record, reports):
        return record + [r for r in reports if r not in record and r[2] != j]

    def deltas(self, records, reports, but):
        return sum(
            log2(self.p(j, self.plus(j, record, reports), self.best) / self.p(j, record, self.best))
            for j, record in enumerate(records)
            if j != but
        )

    def identify(self, cell, value):
        """The report, and whether it is supported."""
        i = self.t % self.n
        if cell in self.hands[i] and self.truth(cell) == value:
            return (cell, value, i), True
        heard = [r for r in self.records[i] if r[:2] == (cell, value)]
        return (heard[-1], True) if heard else ((cell, value, i), False)

    def statement_rewards(self, message):
        i, found = self.t % self.n, [self.identify(*claim) for claim in message]
        good = [r for r, supported in found if supported]
        bad = [r for r, supported in found if not supported]
        fixed = [cell for cell, value, _ in good if value == self.truth(cell)]
        records = [
            [r for r in record if not (r[2] == i and r[0] in fixed and r[1] != self.truth(r[0]))]
            for record in self.records
        ]
        if records != self.records:
            rules_used.add("correction")

        def v(reports):
            return 0.7 * self.deltas(records, list(reports), i)

        a = allocate(good, v) | allocate(bad, lambda some: v([*good, *some]) - v(good))
        rewards = []
        for report, supported in found:
            if not supported:
                rewards.append(min(a[report], 0) - 0.01 - 0.04)
            elif report[1] != self.truth(report[0]):
                rules_used.add("false relay")
                rewards.append(-0.01)
            else:
                rewards.append(max(a[report], 0) - 0.01)
        if (negative := sum(r for r in rewards if r < 0)) < -2:
            rules_used.add("cap")
            rewards = [r * -2 / negative if r < 0 else r for r in rewards]
        return rewards

    def holder(self, cell, named):
        s = self.t % self.n
        order = [(s + step) % self.n for step in range(1, self.n)]
        holders = [q for q in order if cell in self.hands[q]]
        if cell in self.hands[s] or not holders:
            return None
        if named in holders:
            return named
        # The speaker's own name is a label on its message, and names no teammate.
        return None if self.family == "D" and named not in (None, s) else holders[0]

    def action_reward(self, message, request):
        n, (rho, s) = self.n, divmod(self.t, self.n)
        said = [cell for cell, _ in message]
        reward = -0.1 * any(q == s and cell not in said for _, q, cell in self.pending)
        if request is None:
            return reward
        cell, q = request[0], self.holder(*request)
        if q is None:
            return reward - 0.1
        if any(asker == s and c == cell for asker, _, c in self.pending):
            rules_used.add("repeat")
            return reward
        if self.family:
            low, high = ROUNDS[self.family]
            r_q, t_0 = (n * rho + s + (q - s) % n) // n, max(low, rho + 1)
            p_next = max(high - max(t_0, r_q + 1) + 1, 0) / (high - t_0 + 1)
        else:
            p_next = self.t + (q - s) % n < self.turns
        delta = 0.3 if any(r[0] == cell for r in self.records[s]) else 1
        gain = self.deltas(self.records, [(cell, self.truth(cell), q)], q)
        return reward + p_next * min(2, delta * max(gain, 0))

    def say(self, message, request, missing):
        s, reports = self.t % self.n, [self.identify(*claim)[0] for claim in message]
        q = self.holder(*request) if request else None
        for j in range(self.n):
            if j != s and (j == q or j not in missing):
                self.records[j] = self.plus(j, self.records[j], reports)
        is_new = q is not None and not any(p[0] == s and p[2] == request[0] for p in self.pending)
        said = [cell for cell, _ in message]
        self.pending = [p for p in self.pending if not (p[1] == s and p[2] in said)]
        self.pending += [(s, q, request[0])] if is_new else []
        self.t += 1


def allocate(items, f):
    whole = f(items)
    m = {x: round(whole - f([y for y in items if y != x]), 13) for x in items}
    z_plus, z_minus = sum(x for x in m.values() if x > 0), sum(x for x in m.values() if x <= 0)
    if z_plus > 1e-11 and whole - z_minus >= -1e-11:
        rules_used.add("rescaled")
        return {x: m[x] * (whole - z_minus) / z_plus if m[x] > 0 else m[x] for x in items}
    if len(items) <= 6:
        rules_used.add("shapley")
        f, orders = cache(f), list(permutations(items))

        def upto(order, end):
            return f(frozenset(order[:end]))

        return {
            x: fmean(upto(o, o.index(x) + 1) - upto(o, o.index(x)) for o in orders) for x in items
        }
    total = z_plus + z_minus
    if abs(total) < 1e-11 or whole / total < 0:  # The paper is silent; see docs/cosir.md.
        return {x: m[x] + (whole - total) / len(items) for x in items}
    rules_used.add("proportional")
    return {x: m[x] * whole / total for x in items}
