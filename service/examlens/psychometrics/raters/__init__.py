"""The many-facet model (Linacre, 1989), and statistics of raters.

A script is one examinee's work on one item. Its quality is q = θ + τ·ε, with ε standard normal,
and each of its ratings follows log P(k)/P(k − 1) = a·q + dₖ − severity. With τ = 0, the ratings of
a script are independent given θ.
"""
