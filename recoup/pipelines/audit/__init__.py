"""Replays a log through the policy gate, to find rule violations or to compare two policies."""

from recoup.pipelines.audit.findings import Audit, audit
from recoup.pipelines.audit.policy_diff import PolicyDiff, diff_policies

__all__ = ["Audit", "PolicyDiff", "audit", "diff_policies"]
