from foldwise.fitted.leaderboard import NAMED as NAMED  # forward
from foldwise.fitted.leaderboard import LeaderboardRow as LeaderboardRow  # forward
from foldwise.fitted.leaderboard import Ranking as Ranking  # forward
