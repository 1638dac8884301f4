"""Which families deserve more of the search, from the candidates so far."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from foldwise.objectives.metrics import METRICS
from foldwise.selection.contest import CVContext
from foldwise.selection.ensemble import greedy_shares
from foldwise.selection.plan import Candidate, FamilySpec
from foldwise.selection.ranking import mean_score
from foldwise.selection.validated import Validated

# A family is in reach if it has this share of the leader's gain over the baseline, less an allowance for luck that
# falls with the root of the rows. Its other candidates may win.
_IN_REACH, _LUCK, _SHARE_IN_REACH = 0.9, 5.0, 0.1


@dataclass(frozen=True)
class BudgetWeights:
    shares: dict[str, float]  # by family, above 0; a family that cannot win has none
    members: list[Candidate]  # what would be refitted now
    screened: set[str]  # the families whose best candidate is screened

    def favour(self, entrant: FamilySpec) -> bool:
        return entrant.name in self.shares and entrant.is_screened == (entrant.name in self.screened)


def prospects_of(results: Sequence[Validated], contest: CVContext) -> BudgetWeights:
    sign = 1 if METRICS[contest.metric].higher_is_better else -1
    found = ((result.candidate, mean_score(result, contest)) for result in results)
    scores = [(candidate, sign * score) for candidate, score in found if score is not None]
    if not scores:
        return BudgetWeights({}, [], set())
    leader, best = max(scores, key=lambda pair: pair[1])
    weights = (greedy_shares(results, contest) if contest.ensembles else {}) or {leader.name: 1.0}
    baseline = next((score for candidate, score in scores if candidate.family == "baseline"), best)
    shares: dict[str, float] = defaultdict(float)
    for candidate, score in scores:
        if score - baseline >= (_IN_REACH - _LUCK / len(contest.rows) ** 0.5) * (best - baseline):
            shares[candidate.family] = _SHARE_IN_REACH
    members = [candidate for candidate, _ in scores if candidate.name in weights]
    for candidate in members:
        shares[candidate.family] += weights[candidate.name]
    best_of = {candidate.family: candidate for candidate, _ in sorted(scores, key=lambda pair: pair[1])}
    return BudgetWeights(dict(shares), members, {family for family, one in best_of.items() if one.is_screened})
