"""The training step that one would write in plain PyTorch: padded batches, every row encoded, the
losses from their formulas, and the loss read back after each step."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from clstance.text.ragged import Ragged
from clstance_ext import reference


def padded(rows, device):
    """Token ids and their mask, padded to the batch's longest row."""
    ids = pad_sequence([torch.from_numpy(row) for row in rows], batch_first=True).long()
    lengths = torch.tensor([len(row) for row in rows])
    return ids.to(device), (torch.arange(ids.shape[1]) < lengths[:, None]).to(device)


def pretrained(model):
    """transformers' own encoder. Its word table is frozen, as clstance's is."""
    from transformers import AutoModel, logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    encoder = AutoModel.from_pretrained(model.config.encoder.folder(), add_pooling_layer=False)
    encoder.get_input_embeddings().requires_grad_(False)
    return encoder


class PaddedReader(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.encoder = pretrained(model)

    def forward(self, features, device):
        ids, mask = padded([pair.ids for pair in features], device)
        return self.encoder(ids, mask).last_hidden_state[:, 0]


class PaddedFramer(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.encoder = pretrained(model)
        self.with_controls = model.tokenizer.singles

    def forward(self, features, device):
        titles = self.with_controls(Ragged.of([article.parts[0] for article in features]))
        bodies = self.with_controls(Ragged.of([article.parts[-1] for article in features]))
        return torch.cat([self.mean(titles, device), self.mean(bodies, device)], 1)

    def mean(self, rows, device):
        ids, mask = padded(rows, device)
        hidden = self.encoder(ids, mask).last_hidden_state
        return (hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


class PaddedWords(nn.Module):
    def __init__(self, width, config):
        super().__init__()
        self.lstm = nn.LSTM(width, config.lstm_width, batch_first=True)
        self.cnn = nn.Conv1d(width, config.cnn_maps, config.cnn_window, padding="same")

    def forward(self, words, mask):
        outputs = self.lstm(words)[0], self.cnn(words.mT).mT.relu()
        return [output.masked_fill(~mask[..., None], -1).amax(1) for output in outputs]


class PaddedMemnet(nn.Module):
    """Passages are padded to the longest, but short documents get no empty ones."""

    def __init__(self, model):
        super().__init__()
        config, width = model.config, model.table.shape[1]
        self.words = nn.Embedding.from_pretrained(model.table)
        self.claims, self.passages = PaddedWords(width, config), PaddedWords(width, config)
        self.lstm_matrix = nn.Parameter(model.lstm_matrix.detach().clone())
        self.cnn_matrix = nn.Parameter(model.cnn_matrix.detach().clone())

    def encode(self, encoder, rows, device):
        ids, mask = padded(rows, device)
        return encoder(F.dropout(self.words(ids), 0.1), mask)

    def forward(self, features, device):
        documents = [pair.document.passages.tokens for pair in features]
        passages = [document[index] for document in documents for index in range(len(document))]
        counts = [len(document) for document in documents]
        c_lstm, c_cnn = self.encode(self.claims, [p.claim.tokens.values for p in features], device)
        m, n = (
            pad_sequence(vectors.split(counts), batch_first=True)
            for vectors in self.encode(self.passages, passages, device)
        )
        t = pad_sequence([torch.from_numpy(pair.cosines) for pair in features], True).to(device)
        count = torch.tensor(counts, device=device)[:, None]
        real = torch.arange(t.shape[1], device=device) < count
        p = t * torch.einsum("bq,bjq->bj", c_lstm @ self.lstm_matrix, m)
        n = n * p[..., None]
        q = torch.einsum("bq,bjq->bj", c_cnn @ self.cnn_matrix, n)
        scores = torch.stack([t, p, q], 2)
        best = scores.masked_fill(~real[..., None], -torch.inf).amax(1)
        return torch.cat([n.sum(1) / count, best, scores.sum(1) / count, c_lstm, c_cnn], 1)


def plain_step(model, objective, device):
    """A function that trains a plain copy of `model` on one batch."""
    kinds = {"reader": PaddedReader, "memnet": PaddedMemnet, "framing": PaddedFramer}
    network, recipe = kinds[model.config.kind](model), objective.recipe
    classifier = nn.Sequential(nn.Dropout(0.1), nn.Linear(model.width, len(model.config.labels)))
    head = getattr(objective, "contrastive_head", nn.Identity())
    parts = nn.ModuleList([network, classifier, head]).to(device).train()
    parameters = [parameter for parameter in parts.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, recipe.encoder_learning_rate, fused=True)

    def losses(vectors, batch):
        gold = torch.from_numpy(batch.gold).to(device)
        if model.config.task == "framing":
            views, gold = vectors.repeat(2, 1), gold.repeat(2, 1)
            classification = F.binary_cross_entropy_with_logits(classifier(views), gold.float())
            return classification, reference.supcon_loss(head(views).float(), gold)
        classes = gold.int().argmax(1)
        source, target = F.normalize(vectors.float()).chunk(2)
        distances = torch.cdist(source, target).square()
        equal = classes[: len(source), None] == classes[len(source) :]
        alignment = torch.where(equal, distances, (recipe.margin - distances).relu()).mean()
        return F.cross_entropy(classifier(vectors), classes), alignment

    def step(batch, autocast):
        with autocast:
            classification, contrastive = losses(network(batch.features, device), batch)
            loss = torch.lerp(classification, contrastive.float(), recipe.contrastive_weight)
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, recipe.clip_norm)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step
