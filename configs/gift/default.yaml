# @package _global_
# GIFT as in the paper. Add it to a verl command with: +gift@_global_=default
gift:
  coef: 1.0  # of the teacher's term
  hold_steps: 10  # coverage is 1 through this step
  exit_step: 78  # and 0 from this one
  top_k: 100  # teacher tokens that the KL names; the others form one bucket
  score: gift  # or an ablation: random, cosine, conflict, residual, teacher_norm, entropy_kl, your.module.function
  chunk_size: 512  # tokens whose logits exist at one time
  allow_changed_resume: false  # resume although the schedule or the kind of teacher differs
  teacher:
    kind: live  # live, frozen or ema
    ema_decay: 0.95  # per optimiser step
    show: solution  # solution (with the answer), or answer (alone)
    solution_key: extra_info.solution
    answer_key: reward_model.ground_truth
    # Jinja. Takes the place of the last user turn, whose text is `question`.
    template: |
      {{ question }}
      {% if solution or answer %}

      === Reference ===
      {% if solution %}
      Solution: {{ solution }}
      {% endif %}
      {% if answer %}
      Final answer: {{ answer }}
      {% endif %}
      === End of reference ===

      Make sure that you understand why the reference is right. Then work through the problem yourself, without mentioning the reference, and answer in the form that the problem asks for.
      {% endif %}
    template_file: null  # read the template from this file instead
    prompt_key: null  # a field with the teacher's whole conversation, used instead of the template
    max_prompt_length: null  # null: what the token budget and the model's context leave beside the longest response
    max_token_len_per_gpu: null  # for one teacher forward; null: the actor's
  record:  # tokens for `gift-verl inspect --records`
    every: 0  # steps; 0 records nothing
    responses: 4
  ablation:  # the presets beside this file change these, and the run is then no longer GIFT
    schedule: linear  # linear, cosine, step (1 until exit_step), constant (always 1) or none (always 0)
    anneal: coverage  # what the schedule scales: coverage or weight
    quota: sub_batch  # sub_batch or rollout
    drop_conflicts: false
    rl_while_teaching: true
    kl_term_cap: null

# The attachment. Workers see only actor_rollout_ref, so what they need is copied there.
actor_rollout_ref:
  ref:
    _target_: gift_verl.plugin.entry.reference_config
    gift: ${gift}
  actor:
    _target_: gift_verl.plugin.entry.actor_config
    gift: ${gift}
    gift_run:
      data: ${data}
      temperature: ${actor_rollout_ref.rollout.temperature}
      attention: ${oc.select:actor_rollout_ref.model.override_config.attn_implementation,flash_attention_2}
      distillation: ${distillation.enabled}
      seed: ${actor_rollout_ref.rollout.seed}
      use_v1: ${trainer.use_v1}
      updates_per_step: ${oc.select:trainer.v1.${trainer.v1.trainer_mode}.parameter_sync_step,1}
      critic_warmup: ${trainer.critic_warmup}
      directory: ${trainer.default_local_dir}
      resume_mode: ${trainer.resume_mode}
      logger: ${trainer.logger}
      project_name: ${trainer.project_name}
      experiment_name: ${trainer.experiment_name}
