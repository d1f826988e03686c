"""Replays a log through the gate: which attempts broke a rule, and what a new policy would do."""

from recoup.pipelines.audit.difference import PolicyDiff, diff_policies
from recoup.pipelines.audit.findings import Audit, audit

__all__ = ["Audit", "PolicyDiff", "audit", "diff_policies"]
