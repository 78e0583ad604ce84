"""The model, its storage, and the validation of everything that refers to its states and actions."""

lazy from sparsemdp.model.factored.formulas import declare_inputs
lazy from sparsemdp.model.factored.mdp import FactoredMDP
lazy from sparsemdp.model.mdp import MDP

__all__ = ["MDP", "FactoredMDP", "declare_inputs"]
