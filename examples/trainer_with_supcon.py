"""Adds `supcon_loss` to a classifier's loss in Hugging Face's Trainer.

    python examples/trainer_with_supcon.py
    torchrun --nproc-per-node 2 examples/trainer_with_supcon.py    # over the global batch

Of clstance, this imports only `clstance_ext`. The Trainer needs transformers and accelerate.
"""

import argparse
import tempfile

from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    set_seed,
)

from clstance_ext import SupConLoss

ECONOMY, HEALTH = 0, 1
HEADLINES = [
    ("The central bank raises interest rates", ECONOMY),
    ("Die Preise steigen schneller als die Löhne", ECONOMY),
    ("Las exportaciones caen por tercer mes", ECONOMY),
    ("Le chômage recule dans l'industrie", ECONOMY),
    ("Hospitals report more cases of flu", HEALTH),
    ("Ein neuer Impfstoff schützt Kinder", HEALTH),
    ("Faltan médicos en las zonas rurales", HEALTH),
    ("L'eau du robinet est de nouveau potable", HEALTH),
]


class ContrastiveTrainer(Trainer):
    contrastive_loss = SupConLoss(temperature=0.1, gather=True)
    contrastive_weight = 0.5

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs, output_hidden_states=True)
        contrastive = self.contrastive_loss(outputs.hidden_states[-1][:, 0], inputs["labels"])
        loss = (1 - self.contrastive_weight) * outputs.loss + self.contrastive_weight * contrastive
        return (loss, outputs) if return_outputs else loss


def train(encoder: str, epochs: int, learning_rate: float) -> list[float]:
    """Returns the loss after each epoch."""
    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(encoder)
    with tempfile.TemporaryDirectory() as folder:
        trainer = ContrastiveTrainer(
            model=AutoModelForSequenceClassification.from_pretrained(encoder, num_labels=2),
            args=TrainingArguments(
                folder,
                num_train_epochs=epochs,
                learning_rate=learning_rate,
                logging_strategy="epoch",
                save_strategy="no",
                dataloader_pin_memory=False,
            ),
            train_dataset=[{**tokenizer(text), "label": label} for text, label in HEADLINES],
            processing_class=tokenizer,
        )
        # Both losses are means over their own batch, so the Trainer must average accumulated steps.
        trainer.model_accepts_loss_kwargs = False
        trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--encoder", default="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    )
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    losses = train(**vars(parser.parse_args()))
    print(f"The loss went from {losses[0]:.3f} to {losses[-1]:.3f}.")
