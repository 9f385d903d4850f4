from folscope.training.hyperparameters import TrainConfig as TrainSection

__all__ = ["TrainSection"]
