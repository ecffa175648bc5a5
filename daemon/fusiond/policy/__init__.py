"""Everything that can change a decision.

Public names, by module:

- combiners: Cells, Form, Network, Product, Sum, UNBOUNDED, Vector, bins_of, evidence_of,
  log_posteriors
- conversion: convert
- factors: Factors
- lockout: Lockout, in_force
- model: FirstStep, Liveness, Look, Model, Scale, Stage
- model_file: ModelFile, read_model, write_model
- pools: POOLS, pools_to_try, weighted_mean
- profile: Profile
- routes: Route, Routes, UNROUTED
- rules: Opinions, RULES, SHARED_FLOOR, TIE, exceeds
- schema: Expert, Fusion, Policy, Role, Window
- search_model: Guard, Limits, ListScale, Look, Rung, SearchModel, first_places, level,
  normal_score, references
- stretch: Stretch, widths
- strict: Section, require
- tasks: Finding, Identification, Search, VERIFICATION, Verification
- tasks.base: leader
- tasks.identification: refuse_verdict_words
- versioned: by_version, sent_as
- weaknesses: factors_of, weaknesses
"""
